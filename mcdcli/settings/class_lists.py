"""Class names from a flag or a file: one a line, or a list or mapping in JSON or YAML."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcdcli.settings import values as v

_STRUCTURED = (".json", ".yaml", ".yml")
_BY_POSITION = ("id2label", "idx_to_class", "names")
_BY_NAME = ("label2id", "class_to_idx", "class_indices")
_WRAPPERS = (*_BY_POSITION, *_BY_NAME, "classes", "labels", "class_names", "label_names")
_FORMS = 'write them in the model\'s order, as in ["cat", "dog"] or {"0": "cat", "1": "dog"}'


def class_names(value: Any) -> tuple[str, ...]:
    """Parse names, or the path of a file of them."""
    return distinct(listed_in(value)) if isinstance(value, Path) else v.names(value)


def distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Add its position to each name that repeats (ImageNet has two cranes), since columns need distinct ones."""
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name} ({at})" for at, name in enumerate(names))


def listed_in(file: Path) -> list[str]:
    text = v.read_text(file).strip()
    lines = [line.strip() for line in re.split(r"[\r\n]", text) if line.strip()]
    if not lines:
        raise ValueError(f"{file} is empty; {_FORMS}, or one a line")
    is_structured = file.suffix.lower() in _STRUCTURED
    if not is_structured and text[:1] + text[-1:] not in ("[]", "{}"):
        return lines
    try:
        document = _parsed(text)
    except ValueError as error:
        if not is_structured and re.match(r"\[.*\]|\{.*\}", lines[0]):  # names in brackets, such as [other]
            return lines
        raise ValueError(f"cannot read {file}, which is neither JSON nor YAML ({error})") from None
    if isinstance(document, str) and file.suffix.lower() == ".json":
        raise ValueError(f"cannot read {file}, which is not a JSON list; remove any comment, and {_FORMS}")
    try:
        return lines if isinstance(document, str) else names_in(document)
    except ValueError as error:
        raise ValueError(f"cannot read {file}: {error}; {_FORMS}") from None


def names_in(document: Any, key: str = "") -> list[str]:
    """Return the names of a list, of a mapping between positions and names, or of either under a usual key."""
    if isinstance(document, dict):
        for wrapper in _WRAPPERS:
            if isinstance(document.get(wrapper), list | dict):
                return names_in(document[wrapper], wrapper)
        document = _in_order(document, key)
    if not isinstance(document, list) or not document:
        raise ValueError("it lists no classes")
    return list(map(_name, document))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, parse_float=str)
    except (ValueError, RecursionError):
        import yaml

        try:
            return yaml.load(text, yaml.BaseLoader)  # all text: a class may be called no, or 01
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(" ".join(str(error).replace('"<unicode string>", ', "").split())[:200]) from None


def _in_order(mapping: dict[Any, Any], key: str) -> list[Any]:
    pairs = [(str(each), name) for each, name in mapping.items()]
    turned = [(str(at), name) for name, at in mapping.items() if isinstance(at, int | str)]
    readings = [] if key in _BY_NAME else [dict(pairs)]
    readings += [] if key in _BY_POSITION else [dict(turned)]
    positions = list(map(str, range(len(mapping))))
    found = [[each[at] for at in positions] for each in readings if each.keys() == set(positions)]
    if not found:
        raise ValueError(f"its positions do not run from 0 to {len(mapping) - 1}")
    if len(found) > 1 and list(map(str, found[0])) != found[1]:
        raise ValueError("its keys could be the positions or the names")
    return found[0]


def _name(entry: Any) -> str:
    if isinstance(entry, list) and len(entry) == 2 and re.fullmatch(r"n\d{8}", str(entry[0])[:10]):
        entry = entry[1]  # Keras's ImageNet list gives a WordNet id first
    if not isinstance(entry, str | int) or not str(entry).strip():
        raise ValueError("one of its entries is no name")
    return str(entry).strip()
