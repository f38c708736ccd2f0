"""Figures as text: eight significant digits below 10, and twelve from there up."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import from_numpy, text_array, text_scalar
from mcdcli.records import Array

_POWERS = 10.0 ** np.arange(309)
_EXPONENTS = text_array(f"e-{power:02}" if power else "" for power in range(len(_POWERS)))


def numerals(values: Array) -> pa.Array:
    """(N,) float64 -> strings, null where not finite.

    Large figures keep more digits, since an interval may be narrow beside its mean.
    """
    with np.errstate(all="ignore"):
        # The factor lifts what will round up to the next power of ten.
        magnitude = np.floor(np.log10(np.abs(values) * (1 + 5e-9)))
        rounds = (magnitude >= -300) & (magnitude <= 11)
        magnitude = np.where(rounds, magnitude, 0).astype(np.intp)
        # Arrow would spell 1e-06 out, and round it inexactly, so it gets only the part before the exponent.
        exponent = np.where(magnitude < -4, -magnitude, 0)
        decimals = np.where(magnitude < 1, 7, 11) - magnitude
        rounded = np.where(rounds, np.rint(values * _POWERS[decimals]) / _POWERS[decimals - exponent], values)
    texts = from_numpy(rounded, np.isfinite(values)).cast(pa.string())
    if not exponent.any():
        return texts
    return pc.binary_join_element_wise(texts, _EXPONENTS.take(from_numpy(exponent)), text_scalar(""))
