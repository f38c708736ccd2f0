"""Figures as text: eight significant digits below 10, and twelve from there up.

Figures below 10, which are nearly all, are put together from tables, in well under half the time of
Arrow's formatter. Each gets a slot of three 8-byte words, of which a run is its text:

    [ sign and "0.00", or the first digit and "." | the digits | ]     an exponent overwrites trailing zeros
"""

from functools import cache

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy
from mcdcli.records import Array

_SLOT = 24
_DECADES = 100  # the tables cover 1e-99 up to 10
_PLAIN_DECADES = 4  # down to 0.0001 with no exponent


def numerals(values: Array) -> pa.Array:
    """(N,) float64 -> strings, null where not finite."""
    sizes = np.abs(values)
    tabled = ((sizes >= 1e-99) | (sizes == 0)) & (sizes < 9.9999999)
    if tabled.all():
        return _from_tables(values)
    others = ~tabled & np.isfinite(values)
    places = np.where(tabled, np.cumsum(tabled) - 1, np.cumsum(others) - 1 + np.count_nonzero(tabled))
    texts = pa.concat_arrays([_from_tables(values[tabled]), _from_arrow(values[others])])
    return texts.take(from_numpy(places, tabled | others))


def _from_arrow(values: Array) -> pa.Array:
    """Large figures keep more digits, since an interval may be narrow beside its mean."""
    decimals = 11 - np.floor(np.log10(np.abs(values)))
    unit = 10.0 ** decimals.clip(0, 22)  # exact up to there
    rounded = np.where((decimals >= 0) & (decimals <= 22), np.rint(values * unit) / unit, values)
    return from_numpy(rounded).cast(pa.string())


def _from_tables(values: Array) -> pa.Array:
    quads, high_lengths, low_lengths = _quad_tables()
    scales, heads, head_lengths, tails, tail_lengths = _decade_tables()
    count, sizes = len(values), np.abs(values)
    decade = _decades(sizes)
    digits = np.rint(sizes * scales.take(decade)).astype(np.intp)
    carried = np.flatnonzero(digits >= 10**8)
    digits[carried] = 10**7
    decade[carried] -= 1
    high = digits // 10_000
    low = digits - high * 10_000
    head = decade * 20 + (values < 0) * 10 + high // 1000

    slots = np.empty((count, _SLOT // 4), "<u4")
    slots[:, 2], slots[:, 3] = quads.take(high), quads.take(low)
    words = slots.view("<u8")
    words[:, 0] = heads.take(head)
    lengths = np.maximum(high_lengths.take(high), low_lengths.take(low))
    # Where the head holds the first digit, the rest move up; a lone digit also loses its point.
    moved = np.flatnonzero((decade == 0) | (decade > _PLAIN_DECADES))
    words[:, 1][moved] >>= 8
    lengths[moved] = np.where(lengths[moved] > 1, lengths[moved] - 1, -1)

    offsets = np.empty(2 * count + 1, np.int32)
    middles = np.arange(8, count * _SLOT, _SLOT, dtype=np.int32)
    ends = middles + lengths
    if len(moved):
        at_any_byte = np.ndarray(count * _SLOT - 3, "<u4", slots, strides=(1,))
        at_any_byte[ends[moved]] = tails[decade[moved]]
        ends[moved] += tail_lengths[decade[moved]]
    offsets[:-1:2], offsets[1::2], offsets[-1] = middles - head_lengths.take(head), ends, count * _SLOT
    texts_and_gaps = pa.StringArray.from_buffers(2 * count, pa.py_buffer(offsets), pa.py_buffer(slots))
    return texts_and_gaps.take(from_numpy(np.arange(0, 2 * count, 2, dtype=np.int32)))


def _decades(sizes: Array) -> Array:
    """1 for 0.5, 2 for 0.05, and 0 for 0. A binary exponent leaves two to choose from, and needs no log."""
    decades, limits = _exponent_tables()
    exponents = sizes.view(np.int64) >> 52
    return np.asarray(decades.take(exponents) - (sizes >= limits.take(exponents)))


@cache
def _exponent_tables() -> tuple[Array, Array]:
    decades = np.ceil((1023 - np.arange(1030)) * np.log10(2)).astype(np.intp)
    decades[0] = 0
    return decades, np.array([float(f"1e{1 - decade}") for decade in decades.tolist()])


@cache
def _quad_tables() -> tuple[Array, Array, Array]:
    """Four digits as text; and where the last that is not 0 stands, as the first half and as the second."""
    digits = np.arange(10_000)[:, None] // np.array([1000, 100, 10, 1]) % 10
    quads = (digits + ord("0")).astype(np.uint8).view("<u4").ravel()
    lengths = ((digits != 0) * np.arange(1, 5)).max(axis=1).astype(np.int8)
    return quads, lengths, np.where(lengths, lengths + 4, lengths)


@cache
def _decade_tables() -> tuple[Array, ...]:
    heads = [
        sign + ("0." + "0" * (decade - 1) if 0 < decade <= _PLAIN_DECADES else f"{first}.")
        for decade in range(_DECADES + 1)
        for sign in ("", "-")
        for first in range(10)
    ]
    tails = [f"e-{decade:02}"[:4] * (decade > _PLAIN_DECADES) for decade in range(_DECADES + 1)]
    return (
        np.array([float(10 ** (7 + decade)) for decade in range(_DECADES + 1)]),
        np.frombuffer("".join(head.rjust(8) for head in heads).encode(), "<u8"),
        np.array(list(map(len, heads)), np.int32),
        np.frombuffer("".join(tail.ljust(4) for tail in tails).encode(), "<u4"),
        np.array(list(map(len, tails)), np.int32),
    )
