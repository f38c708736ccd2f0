"""Parsers of the settings that say how columns become a model's inputs. They work as those of values.py."""

import json
import re
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

from mcdcli.settings import values as v

Lists: TypeAlias = tuple[tuple[str, tuple[str, ...]], ...]  # a name, and what is listed under it
ScalerRows: TypeAlias = tuple[tuple[str, float, float], ...]  # feature, mean, scale

_MOST_VALUES = 1 << 28


def bindings(value: Any) -> Lists:
    """Parse NAME=A,B, a list of such, or a mapping."""
    found = []
    for name, columns in _pairs(value):
        if not name or not columns:
            raise ValueError(f"takes an input's name and its columns, such as x_cat=sex,job, not {value!r}")
        found.append((name, v.names(columns)))
    return _each_once(found)


def shapes(value: Any) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """Parse AxBxC, or NAME=AxBxC for one of several inputs. The name is empty where none was given."""
    is_one = isinstance(value, Integral) or (
        isinstance(value, list | tuple) and value and all(isinstance(each, Integral) for each in value)
    )
    found = []
    for name, given in [("", value)] if is_one else _pairs(value):
        try:
            parts = re.split(r"[xX×,]", given) if isinstance(given, str) else given
            found.append((name, v.each(v.whole(1, _MOST_VALUES))(parts)))
        except ValueError:
            raise ValueError(f"takes one item's sizes, such as 24x3, not {given!r}") from None
    return _each_once(found)


def one_or_pair(value: Any) -> str | tuple[str, ...] | None:
    """Parse a column's name, or a list of up to two. A comma is part of a name."""
    names = v.names(v.each(v.text)(value))
    if len(names) > 2:
        raise ValueError(
            f"takes one column, or two for a pair of sentences, not {len(names)}; join some in the table"
        )
    return names if len(names) == 2 else next(iter(names), None)


def categories(value: Any) -> Lists:
    """Parse a JSON file or mapping from a column to its values in the order of their codes. Null is the gap."""
    if isinstance(value, Path):
        try:
            value = json.loads(v.read_text(value), object_pairs_hook=_each_once)
        except json.JSONDecodeError as error:
            raise ValueError(f"cannot read {value}, which is not valid JSON: {error}") from None
    found = []
    for column, listed in _pairs(value):
        if (
            not column
            or isinstance(listed, str | Mapping)
            or not hasattr(listed, "__len__")
            or not len(listed)
        ):
            raise ValueError('takes a list of values for each column, as in {"sex": ["Female", "Male"]}')
        found.append((column, _category_texts(column, list(listed))))
    return _each_once(found)


def scaler(value: Any) -> Path | ScalerRows:
    """Parse a path, or the rows themselves, as a policy holds them."""
    if not isinstance(value, list | tuple):
        return v.path(value)
    if not value or not all(isinstance(row, list | tuple) and len(row) == 3 for row in value):
        raise ValueError(f"takes a path, not {value!r}")
    return tuple((v.text(name), v.number(mean), v.above_zero(scale)) for name, mean, scale in value)


def _category_texts(column: str, listed: list[Any]) -> tuple[str, ...]:
    if any(isinstance(each, list | tuple | Mapping) for each in listed):
        raise ValueError(f"takes a plain list for {column}, in which each value's place is its code")
    texts = tuple("" if each is None or each != each else str(each) for each in listed)
    if twice := v.repeated(texts):
        raise ValueError(f"lists {twice[0]!r} twice for {column}")
    return texts


def _pairs(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [(str(name), each) for name, each in value.items()]
    found: list[tuple[str, Any]] = []
    for entry in value if isinstance(value, list | tuple) else [value]:
        if isinstance(entry, str):
            name, mark, rest = entry.partition("=")
            found.append((name.strip(), rest) if mark else ("", entry))
        elif isinstance(entry, list | tuple) and len(entry) == 2:
            found.append((str(entry[0]), entry[1]))
        else:
            found.append(("", None))
    return found


def _each_once(pairs: list[tuple[str, Any]]) -> tuple[tuple[str, Any], ...]:
    if twice := v.repeated(name for name, _ in pairs):
        raise ValueError(f"names {twice[0]} twice" if twice[0] else "is given twice")
    return tuple(pairs)
