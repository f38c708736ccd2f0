"""An int8 trunk as it lies beside a policy: plain arrays, and nothing that is unpickled."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.settings.policy import StoredFile
from mcdcli.types import Array

FORMAT_VERSION = 1
_SAMPLE = 512


@dataclass(frozen=True)
class Int8Trunk:
    """A quantised trunk. Its graph gives K outputs like the float32 trunk's, and then W that are watched.

    It carries N made-up items, and what both trunks made of them. By those, a later mcdcli finds out which
    output is which, and whether its runtime still computes the same.
    """

    graph: Array  # the bytes of an ONNX model
    bounds: Array  # (W, 2)
    shapes: Array  # of the items that it takes, as text
    names: Array  # (K,)
    exact: Array  # (K, N, S): see `extracts`
    rough: Array  # likewise, in int8
    reference_inputs: tuple[Array, ...]  # (N, ...) for each input


_PLAIN = [each.name for each in fields(Int8Trunk) if each.name != "reference_inputs"]


def extracts(calls: Sequence[Sequence[Any]]) -> Array:
    """Sample S evenly spaced values from each of N calls' K outputs, as (K, N, S)."""

    def extract(output: Any) -> Array:
        parts = output if isinstance(output, list) else [output]
        values = np.concatenate([*(np.ravel(each) for each in parts if each.dtype != object), [0.0]])
        return np.asarray(values[np.linspace(0, len(values) - 1, _SAMPLE).astype(int)])

    return np.array([list(map(extract, outputs)) for outputs in calls]).swapaxes(0, 1)


def packed(trunks: Mapping[int, Int8Trunk]) -> bytes:
    """Serialise the trunks, which go by the members' numbers."""
    arrays: dict[str, Any] = {"format": FORMAT_VERSION, "members": list(trunks)}
    for member, trunk in trunks.items():
        arrays |= {f"{member}.{name}": getattr(trunk, name) for name in _PLAIN}
        arrays |= {f"{member}.witness.{at}": each for at, each in enumerate(trunk.reference_inputs)}
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def unpacked(stored: StoredFile) -> dict[int, Int8Trunk]:
    with np.load(io.BytesIO(stored.contents()), allow_pickle=False) as arrays:
        if arrays["format"] != FORMAT_VERSION:
            raise UsageError(
                f"{stored.file} is of format {arrays['format']}, and this mcdcli reads {FORMAT_VERSION}. "
                "Upgrade mcdcli, or run mcdcli calibrate again."
            )
        return {
            member: Int8Trunk(
                **{name: arrays[f"{member}.{name}"] for name in _PLAIN},
                reference_inputs=tuple(
                    arrays[name] for name in arrays if name.startswith(f"{member}.witness.")
                ),
            )
            for member in arrays["members"].tolist()
        }
