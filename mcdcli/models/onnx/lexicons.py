"""The words that a graph which takes strings looks for, as a bag of words does."""

import re
from collections.abc import Callable, Iterator
from typing import TypeAlias

import onnx_ir as ir

from mcdcli.models.naming import table_labels
from mcdcli.types import Lexicon

CellsOf: TypeAlias = Callable[[ir.Value | None], list[tuple[ir.Value, int]] | None]

_VOCABULARIES = ("pool_strings", "keys_strings", "cats_strings")
_SPLITTERS = ("Tokenizer", "StringSplit")
_RELAYS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "StringNormalizer")


def lexicons_of(graph: ir.Graph, value: ir.Value, cells_of: CellsOf) -> tuple[Lexicon, ...]:
    """Find those of one input. `cells_of` tells from which inputs and places a value was taken."""
    found: list[Lexicon] = []
    for node in graph:
        vocabulary = [word for name in _VOCABULARIES for word in _strings(node, name)]
        after, tokens = _traced(node.inputs[0]) if vocabulary else ([], None)
        splitter = None if tokens is None else tokens.producer()
        if splitter is None or splitter.op_type not in _SPLITTERS:
            continue
        before, text = _traced(splitter.inputs[0])
        steps = [*after, *before]
        cases = [each.attributes.get_string("case_change_action", "NONE") for each in steps]
        case = next((each for each in cases if each != "NONE"), "NONE")
        words = tuple(
            dict.fromkeys([*vocabulary, *(word for each in steps for word in _strings(each, "stopwords"))])
        )
        cells = [(value, 0)] if text is value else cells_of(text) or []
        found += [Lexicon(at, *_pattern(splitter), case, words) for source, at in cells if source is value]
    return tuple(found)


def _traced(value: ir.Value | None) -> tuple[list[ir.Node], ir.Value | None]:
    """Go back through the steps that only pass strings on. Gives them, the latest first, and where they begin."""
    steps = []
    while value is not None and (node := value.producer()) is not None and node.op_type in _RELAYS:
        steps.append(node)
        value = node.inputs[0]
    return steps, value


def _pattern(splitter: ir.Node) -> tuple[str, bool]:
    """Return `Lexicon.pattern` and `Lexicon.splits`."""
    if splitter.op_type == "StringSplit":
        return re.escape(splitter.attributes.get_string("delimiter", "")) or r"\s+", True
    if separators := list(filter(None, _strings(splitter, "separators"))):
        return "|".join(f"(?:{each})" for each in separators), True
    # With an empty separator, each character is a token.
    return splitter.attributes.get_string("tokenexp", "") or ".", False


def _strings(node: ir.Node, name: str) -> Iterator[str]:
    if name in node.attributes:
        yield from table_labels(node.attributes[name].value)
