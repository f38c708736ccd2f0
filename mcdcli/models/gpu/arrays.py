"""Let one formula serve NumPy's arrays and torch's tensors. Only a tensor makes this import torch."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from mcdcli.types import Array

AnyArray: TypeAlias = Any  # an array, or a tensor on any device


def namespace_of(values: AnyArray) -> Any:
    """Return NumPy, or for a tensor a module with the same functions."""
    if isinstance(values, np.ndarray):
        return np
    from mcdcli.models.gpu import torch_arrays

    return torch_arrays


def joined(parts: Sequence[AnyArray], axis: int = 0) -> AnyArray:
    return namespace_of(parts[0]).concatenate(parts, axis=axis)


def to_host(*parts: AnyArray) -> list[Array]:
    """Return arrays as they are, and tensors as arrays."""
    tensors = [each for each in parts if not isinstance(each, np.ndarray)]
    if not tensors:
        return list(parts)
    from mcdcli.models.gpu import transfers

    arrays = iter(transfers.download(tensors))
    return [each if isinstance(each, np.ndarray) else next(arrays) for each in parts]
