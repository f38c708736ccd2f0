"""Read the tensors of a network's weights. No file can run code: torch's pickles are read with `weights_only`."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from safetensors.torch import load_file

from mcdcli.models.hub.refusals import RefusalError

Tensors = dict[str, Any]
_MOST_BYTES = 2**31 - 2**25  # of one protobuf message
# Trainers save their options beside the weights, as objects of these packages.
_OF_OPTIONS = {"argparse", "datetime", "lightning", "numpy", "pathlib", "pytorch_lightning", "torch"}
_SAVE_ALONE = "If you trust it, load it in Python, and save model.state_dict() alone."


class _Unread:
    """Stands in for such an object, so that its package is never called."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_tensors(files: list[str]) -> Tensors:
    """Return the tensors of a folder's weights, which may be split over several files."""
    return within_limit(
        {name: each for file in files for name, each in state_dicts(load(file)).get("", {}).items()}
    )


def within_limit(tensors: Tensors) -> Tensors:
    if 4 * sum(each.numel() for each in tensors.values()) > _MOST_BYTES:
        raise RefusalError("it is over 2 GB as float32, the most that ONNX holds. Use a .pt2 export.")
    return tensors


def state_dicts(loaded: Any) -> dict[str, Tensors]:
    """Return each dictionary of tensors that a file held, by the dotted keys that lead to it."""
    return dict(_nested(loaded, ""))


def load(file: str) -> Any:
    """Return what a file holds, as plain containers and tensors."""
    try:
        return _loaded(file)
    except pickle.UnpicklingError as error:
        raise RefusalError(
            f"it holds Python objects beside its weights, which could run code, or is damaged. {_SAVE_ALONE}"
        ) from error
    except Exception as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise RefusalError(
            f"its weights are truncated or damaged ({cause}). Copy or download them again."
        ) from error


def _loaded(file: str) -> Any:
    with open(file, "rb") as weights:
        if weights.read(9)[8:] == b"{":
            return load_file(file)
    named = torch.serialization.get_unsafe_globals_in_checkpoint(file) if zipfile.is_zipfile(file) else []
    unread = [(_Unread, name) for name in named if name.partition(".")[0] in _OF_OPTIONS]
    with torch.serialization.safe_globals(unread):
        return torch.load(file, map_location="cpu", weights_only=True)


def _nested(found: Any, place: str) -> Iterator[tuple[str, Tensors]]:
    if isinstance(found, list | tuple):  # of folds or snapshots
        found = {str(at): each for at, each in enumerate(found) if isinstance(each, Mapping)}
    if isinstance(found, Mapping):
        named = {key: each for key, each in found.items() if isinstance(key, str)}
        if tensors := {key: each for key, each in named.items() if torch.is_tensor(each)}:
            yield place, tensors
        for key, each in named.items():
            yield from _nested(each, f"{place}{key}.")
