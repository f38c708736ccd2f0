"""Records whose every array has one row an item, picked from and put together."""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np

from mcdcli.types import Array

Part = TypeVar("Part")  # an array, or a dictionary or dataclass of parts


def take(part: Part, which: Array) -> Part:
    return _combined([part], lambda arrays: arrays[0][which])


def join(parts: Sequence[Part]) -> Part:
    """Join parts, of which some may lack an array of objects. Their rows then hold None."""

    def concatenated(arrays: Sequence[Array | None]) -> Array:
        assert all(each is not None for each in arrays) or _present(arrays).dtype == object
        pairs = zip(arrays, parts, strict=True)
        return np.concatenate([np.full(_count(part), None) if each is None else each for each, part in pairs])

    return parts[0] if len(parts) == 1 else _combined(parts, concatenated)


def join_by_rows(parts: Sequence[Part], rows: Sequence[Array]) -> Part:
    """Join parts that hold these rows of a whole, in the whole's order."""
    return take(join(parts), np.argsort(np.concatenate(rows)))


def with_gaps(part: Part, present: Array) -> Part:
    """Expand rows for the items that `present` (B,) marks to B rows, with NaN or zero for the others."""

    def spread(arrays: Sequence[Array]) -> Array:
        (values,) = arrays
        gap = np.nan if values.dtype.kind == "f" else 0
        filled = np.full((len(present), *values.shape[1:]), gap, values.dtype)
        filled[present] = values
        return filled

    return part if present.all() else _combined([part], spread)


def _present(parts: Sequence[Any]) -> Any:
    return next((each for each in parts if each is not None), None)


def _count(part: Part) -> int:
    counts: list[int] = []

    def counted(arrays: Sequence[Array]) -> Array:
        counts.append(len(arrays[0]))
        return arrays[0]

    _combined([part], counted)
    return counts[0]


def _combined(parts: Sequence[Part], combine: Callable[[Sequence[Array]], Array]) -> Part:
    found = _present(parts)
    every: Any = parts
    if isinstance(found, np.ndarray):
        found = combine(every)
    elif isinstance(found, dict):
        found = {name: _combined([each[name] for each in every], combine) for name in found}
    elif is_dataclass(found) and not isinstance(found, type):
        names = [each.name for each in fields(found)]
        found = replace(found, **{n: _combined([getattr(each, n) for each in every], combine) for n in names})
    result: Part = found
    return result
