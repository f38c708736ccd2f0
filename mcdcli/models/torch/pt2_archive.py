"""Read a .pt2 file as data: its graph as JSON, and its tensors as bytes.

torch.export.load would unpickle members without restriction, evaluate sizes as Python, import the modules that
the file names, and open the libraries inside it. So torch is never shown the archive.
"""

import io
import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from mcdcli.errors import McdcliError

_SCHEMA = 8
_FLAT_PROGRAM = "serialized_exported_program.json"  # torch 2.7 and older
# By their numbers in torch's schema.
DTYPES = {
    **dict(enumerate((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64), 1)),
    **dict(enumerate((torch.float16, torch.float32, torch.float64), 6)),
    **dict(enumerate((torch.complex32, torch.complex64, torch.complex128, torch.bool, torch.bfloat16), 9)),
    **dict(enumerate((torch.uint16, torch.float8_e4m3fn, torch.float8_e5m2), 28)),
    34: torch.uint32,
    35: torch.uint64,
}

Stored = dict[str, torch.Tensor]


class NotPlainError(Exception):
    """A member holds something other than tensors."""


def read_program(path: Path) -> tuple[dict[str, Any], Stored, Stored]:
    """Return the graph module as torch serialises it, its state, and its constants."""
    try:
        with zipfile.ZipFile(path) as archive:
            if _FLAT_PROGRAM in archive.namelist():
                state, constants = (
                    _tensors_only(archive.read(f"serialized_{name}.pt"))
                    for name in ("state_dict", "constants")
                )
                return _graph_module(archive.read(_FLAT_PROGRAM)), state, constants
            root = zipfile.Path(archive, archive.namelist()[0].partition("/")[0] + "/")
            if not (program := root / "models/model.json").exists():
                raise McdcliError(
                    f"{path} holds no exported graph. mcdcli never opens compiled code, such as AOTInductor's; "
                    "save the program with torch.export.save."
                )
            return _graph_module(program.read_bytes()), _stored(root, "weights"), _stored(root, "constants")
    except NotPlainError as error:
        raise McdcliError(
            f"{path} holds pickled objects other than plain tensors, which could run code, so mcdcli will not "
            "load it. If you trust the model, export it again with plain tensors, or to ONNX."
        ) from error


def _graph_module(text: bytes) -> dict[str, Any]:
    program = json.loads(text)
    if (schema := program["schema_version"]["major"]) != _SCHEMA:
        raise ValueError(f"its graph is of schema {schema}, and mcdcli reads {_SCHEMA}")
    return dict(program["graph_module"])


def _stored(root: zipfile.Path, kind: str) -> Stored:
    folder = root / "data" / kind
    if (whole := folder / "model.pt").exists():  # torch 2.8
        return _tensors_only(whole.read_bytes())
    listed = json.loads((folder / f"model_{kind}_config.json").read_bytes())["config"]
    found: Stored = {}
    storages: dict[str, torch.Tensor] = {}  # tied weights share one
    for name, entry in listed.items():
        member, meta = entry["path_name"], entry["tensor_meta"]
        if entry["use_pickle"] or meta is None:
            found[name] = _plain(_unpickled((folder / member).read_bytes()))
            continue
        if member not in storages:
            storages[member] = _flat((folder / member).read_bytes(), DTYPES[meta["dtype"]])
        sizes, strides = ([each["as_int"] for each in meta[key]] for key in ("sizes", "strides"))
        found[name] = storages[member].as_strided(sizes, strides, meta["storage_offset"]["as_int"])
    return found


def _flat(data: bytes, dtype: torch.dtype) -> torch.Tensor:
    """Return a copy in torch's own memory, which is aligned as its kernels like it."""
    return torch.frombuffer(bytearray(data), dtype=dtype).clone() if data else torch.empty(0, dtype=dtype)


def _tensors_only(data: bytes) -> Stored:
    return {name: _plain(each) for name, each in _unpickled(data).items()} if data else {}


def _unpickled(data: bytes) -> Any:
    if not data.startswith(b"PK\x03\x04"):  # a bare pickle, which torch.save does not write
        raise NotPlainError
    try:
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        raise NotPlainError from error


def _plain(thing: Any) -> torch.Tensor:
    if type(thing) not in (torch.Tensor, torch.nn.Parameter):
        raise NotPlainError
    return thing.detach()
