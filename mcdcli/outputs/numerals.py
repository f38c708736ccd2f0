"""Figures as text."""

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy
from mcdcli.records import Array


def numerals(values: Array) -> pa.Array:
    """(B,) float64 -> strings, null where not finite."""
    return from_numpy(values, np.isfinite(values)).cast(pa.string())
