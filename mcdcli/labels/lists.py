"""Labels that are written as lists or as one-hot rows, respelled in the usual form: `a`, or `a;c`."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress

from mcdcli.errors import warn
from mcdcli.labels.values import NO_LABELS, SEPARATOR, by_name, by_number, is_answer, plain
from mcdcli.tasks import Task

_ENTRY = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s,]+""")  # as JSON, Python or NumPy prints it
_OTHER_SEPARATORS = ("#", "|", ",", None)  # None: spaces


def respelled(texts: Sequence[str], task: Task | None) -> list[str]:
    """Return the labels in the usual form. What fits no form stays, for `truth_of` to explain."""
    if task is None or task.per_pixel:
        return list(texts)
    distinct = [text for text in set(texts) if is_answer(text, task)]
    if not task.predicts_classes:
        lists = {text: _entries(text) for text in distinct}
        usual = {text: SEPARATOR.join(parts) for text, parts in lists.items() if parts is not None}
    elif task.separate_outputs:
        usual = _label_sets([text for text in distinct if text not in task.names], task.names)
    else:
        usual = {text: _one_class(text, task.names) for text in distinct if text not in task.names}
    return [usual.get(text, text) for text in texts]


def with_empty_sets(texts: list[str], task: Task | None, where: str) -> list[str]:
    """Fill the empty cells of a column that another program joined, as in a#c. It joins no labels to nothing."""
    distinct = set(texts)
    if not (task and task.separate_outputs and task.predicts_classes) or task.per_pixel or "" not in distinct:
        return texts
    joined = [text for text in distinct if text and SEPARATOR not in text and _entries(text) is None]
    sets = [each.split(SEPARATOR) for each in _label_sets(joined, task.names).values()]
    if NO_LABELS in map(plain, distinct) or all(
        len(each) == 1 or _switches(each, task.names) for each in sets
    ):
        return texts
    warn(
        f"The {texts.count(''):,} empty labels in {where} are read as {NO_LABELS}, which no cell there says. "
        "Write NA for an item that nobody has labelled."
    )
    return [text or NO_LABELS for text in texts]


def _entries(text: str) -> list[str] | None:
    """Split a list in brackets. None for any other text."""
    if text[:1] + text[-1:] != "[]":
        return None
    return list(map(_unquoted, _ENTRY.findall(text[1:-1])))


def _unquoted(entry: str) -> str:
    with suppress(ValueError, SyntaxError):
        if entry[0] in "\"'":
            return str((json.loads if entry[0] == '"' else ast.literal_eval)(entry)).strip()
    return re.sub(r"^(\d+)\.$", r"\1", entry)


def _switches(parts: Sequence[str], names: Sequence[str]) -> list[int | None] | None:
    """Read a 0 or 1 for each name. None for any other parts."""
    found = [by_number(part, 2) for part in parts]
    return found if len(found) == len(names) and None not in found else None


def _one_class(text: str, names: Sequence[str]) -> str:
    entries = _entries(text)
    parts = text.split(SEPARATOR) if entries is None else entries
    if (row := _switches(parts, names)) and row.count(1) == 1:
        return names[row.index(1)]
    return text if entries is None or by_name(text, names) is not None else SEPARATOR.join(parts)


def _label_sets(texts: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    lists = {text: parts for text in texts if (parts := _entries(text)) is not None}
    if places := _as_places(lists, names):
        usual = {text: [str(int(at in own)) for at in range(len(names))] for text, own in places.items()}
    else:
        usual = {text: parts for text, parts in lists.items() if by_name(text, names) is None}
    for text in texts:
        if text not in lists and by_name(text, names) is None:
            splits = ([part.strip() for part in text.split(mark)] for mark in _OTHER_SEPARATORS)
            usual[text] = next((parts for parts in splits if _are_labels(parts, names)), [text])
    return {text: SEPARATOR.join(parts) or NO_LABELS for text, parts in usual.items()}


def _are_labels(parts: Sequence[str], names: Sequence[str]) -> bool:
    return bool(_switches(parts, names)) or all(by_name(part, names) is not None for part in parts)


def _as_places(lists: dict[str, list[str]], names: Sequence[str]) -> dict[str, list[int | None]] | None:
    """Read lists of class numbers, such as [0, 2]. Only all together tell [0, 1] from a row of 0 and 1."""
    if all(_switches(parts, names) for parts in lists.values()):
        return None
    if any(name.isdigit() and name != str(at) for at, name in enumerate(names)):
        return None
    places = {text: [by_number(part, len(names)) for part in parts] for text, parts in lists.items()}
    are_sets = all(None not in own and len(set(own)) == len(own) for own in places.values())
    return places if are_sets else None
