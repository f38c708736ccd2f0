"""Where a run reads its items, or the model's outputs, otherwise than a statement says."""

from collections.abc import Mapping
from typing import Any

from mcdcli.models.declared.statement import PRESETS, SCALING, alike

_SLACK = 2e-3  # people type a mean with three decimals


def conflicts(declared: Mapping[str, Any], run: Mapping[str, Any]) -> list[str]:
    """The names of declared settings that differ in effect. `run` need not hold all of them."""
    return [name for name in declared if name in run and not _agrees(name, declared, run)]


def _agrees(name: str, declared: Mapping[str, Any], run: Mapping[str, Any]) -> bool:
    theirs, ours = declared[name], run[name]
    if name in SCALING:
        pairs = zip(_in_levels(declared), _in_levels(run), strict=True)
        return all(alike(*pair, _SLACK) for pair in pairs)
    if name == "size":
        return ours in (None, theirs)
    if name == "resize_to":
        side = min(declared["size"])
        return declared["resize"] != run["resize"] or bool((theirs or side) == (ours or side))
    # transformers itself gives these two either way, by its backend and its version.
    if name == "interpolation":
        return bool(theirs.removeprefix("torchvision-") == ours.removeprefix("torchvision-"))
    if name == "crop_rounding":
        return True
    if name == "task" and theirs == "multiclass":
        return ours in (None, "binary", "multiclass")
    if name == "classes":
        return [each.casefold() for each in theirs] == [each.casefold() for each in ours]
    return bool(theirs == ours)


def _in_levels(values: Mapping[str, Any]) -> list[list[float]]:
    """The mean and the std on the scale 0..255, in the model's order of channels."""
    mean, std = PRESETS.get(values["pixels"], (values["input_mean"] or (0,), values["input_std"] or (1,)))
    step = -1 if values["pixels"] == "imagenet" and values.get("bgr") else 1
    return [[x * (1 if values["pixels"] == "raw" else 255) for x in each[::step]] for each in (mean, std)]
