"""Refusals and warnings that are the same in every format."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mcdcli.errors import McdcliError, UsageError
from mcdcli.types import Shape


def check_noise_fits(chosen: Sequence[str], shapes: Sequence[Shape]) -> None:
    """Refuse a variance head whose two outputs differ in size. They are joined, and later split in the middle."""
    if len({math.prod(shape) for shape in shapes}) > 1:
        raise UsageError(
            f"--variance-head needs a noise estimate for each value, but the outputs {' and '.join(chosen)} "
            "differ in size; export them with one shape, or pick one with --output-name and give --noise-std."
        )


class Inactive(NamedTuple):
    """Dropout that cannot be made live."""

    name: str  # what --only-dropout matches
    note: str


def inactive_at(names: Sequence[str], reason: str) -> list[Inactive]:
    """Return one note for all these places, or none if there are none."""
    if not names:
        return []
    more = f" and {len(names) - 1} more" if names[1:] else ""
    return [Inactive(names[0], f"{names[0]}{more}: {reason}")]


CLIPPED_WARNING = (
    "Quantised layers follow the dropout, and their ranges clip the passes, so the spread may be too small; "
    "score the model from before quantisation."
)


def detector_refusal(evidence: str) -> McdcliError:
    return McdcliError(
        f"This looks like an object detector ({evidence}), whose boxes do not line up between passes; "
        "mcdcli takes classifiers, regressors and segmentation models."
    )


def input_refusal(name: str, what: str) -> McdcliError:
    return McdcliError(
        f"The model's input {name} is {what}, and mcdcli gives each input one tensor with a row for each item; "
        "export a wrapper that takes such tensors."
    )


def randomness_refusal(name: str) -> McdcliError:
    return McdcliError(
        f"The model draws random numbers of its own at {name}, which is no dropout, so its scores could not "
        "be repeated; export it without that noise (for a VAE, use the mean)."
    )
