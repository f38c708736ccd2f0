"""Refusals and warnings that are the same in every format."""

import math
from collections.abc import Sequence

from mcdcli.errors import McdcliError, UsageError
from mcdcli.models.description import Layer, Site
from mcdcli.types import Shape


def check_noise_fits(chosen: Sequence[str], shapes: Sequence[Shape]) -> None:
    """Refuse a variance head whose two outputs differ in size. They are joined, and later split in the middle."""
    if len({math.prod(shape) for shape in shapes}) > 1:
        raise UsageError(
            f"--variance-head needs a noise estimate for each value, but the outputs {' and '.join(chosen)} "
            "differ in size; export them with one shape, or pick one with --output-name and give --noise-std."
        )


def lost_attention(sites: Sequence[Site], layers: Sequence[Layer], remedy: str) -> list[str]:
    """Return a note on attention whose dropout the export lost.

    torch's transformer layers give it the rate of their other sites.
    """
    names = {each.name for each in sites} | {each.name for each in layers}
    owners = [each.name.removesuffix("dropout1") for each in sites if each.name.endswith("dropout1")]
    found = [owner for owner in owners if {f"{owner}dropout2", f"{owner}linear1"} <= names]
    if not found:
        return []
    return [f"{first_of([f'{owner}self_attn' for owner in found])}: the export lost it; {remedy}"]


def first_of(names: Sequence[str]) -> str:
    return f"{names[0]} and {len(names) - 1} more" if names[1:] else names[0]


def lost_attention_warning(count: int, remedy: str) -> str:
    return (
        f"{count} attention layer{' has' if count == 1 else 's have'} no dropout in this file. If training had "
        f"some there, the export lost it and the spread is too small; {remedy}."
    )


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
