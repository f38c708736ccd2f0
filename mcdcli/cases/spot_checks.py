"""A uniform sample of all items that needs no memory: the same ids are picked in every run, on any machine."""

import hashlib
from collections.abc import Sequence

import numpy as np

from mcdcli.types import Array

REASON = "spot_check"
DETAIL = "picked at random, to check the answers that are let through"


def draws_of(ids: Sequence[str], cases: Sequence[str] | None, seed: int) -> Array:
    """Return a draw from 0 to 1 for each item, alike within a case. Those under the rate are picked."""
    names = ids if cases is None else [case or name for name, case in zip(ids, cases, strict=True)]
    digests = (hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=4).digest() for name in names)
    return np.asarray(np.frombuffer(b"".join(digests), ">u4") / 2**32)
