"""Tell a model file's format by its content, and hash it, without loading any runtime."""

import hashlib
import mmap
import os
import re
import shlex
import zipfile
from pathlib import Path

from mcdcli.errors import McdcliError
from mcdcli.models.hub.contents import contents_of

_EXPORT_LINES = (
    "In the code that defines the network, load the weights and export it:\n"
    "    model.load_state_dict(torch.load(path, weights_only=True))\n"
    '    torch.export.save(torch.export.export(model.eval(), (example_input,)), "model.pt2")'
)
# The protobuf bytes of an external tensor's entry: key "location", then the value's length.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


def identify(path: Path) -> str:
    """Return onnx, torchscript, pt2 or folder. Anything else is refused, and nothing is ever unpickled."""
    if path.is_dir():
        contents_of(path)
        return "folder"
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except OSError as error:
        raise McdcliError(f"Cannot read the model {path}: {error.strerror}.") from error
    if start.startswith(b"PK\x03\x04"):
        return _identify_archive(path)
    if not start:
        raise McdcliError(f"{path} is empty; copy or download the model again.")
    if start.startswith(b"version https://git-lfs"):
        raise McdcliError(f"{path} is a Git LFS pointer, not the model; run `git lfs pull` to fetch it.")
    if re.match(rb"\x80[\x02-\x05]", start):
        raise _pickled(path)
    if start[8:10] == b'{"' and (path.parent / "config.json").is_file():
        raise McdcliError(
            f"{path} holds weights but no network; name its folder, {shlex.quote(str(path.parent))}."
        )
    if start[8:10] == b'{"':
        raise McdcliError(f"{path} holds safetensors weights but no network. {_EXPORT_LINES}")
    if start.startswith(b"\x89HDF") or start[4:8] == b"TFL3":
        raise _keras(path)
    if start[0] not in b"\x08\x12\x3a":  # the fields that an ONNX model can open with
        raise McdcliError(
            f"{path} is not an ONNX, TorchScript or .pt2 model; the model comes before the inputs."
        )
    return "onnx"


def _identify_archive(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile as error:
        raise McdcliError(f"{path} is truncated or damaged; copy or download the model again.") from error
    leaves = {name.rpartition("/")[2] for name in names}
    if leaves & {"archive_format", "serialized_exported_program.json"}:
        return "pt2"
    if "constants.pkl" in leaves:
        return "torchscript"
    if "data.pkl" in leaves:
        raise _pickled(path)
    if "model.weights.h5" in leaves:
        raise _keras(path)
    raise McdcliError(f"{path} is a zip archive, but no TorchScript or .pt2 model; unpack the model from it.")


def _pickled(path: Path) -> McdcliError:
    return McdcliError(
        f"{path} is a state_dict or a pickled module, which mcdcli never unpickles. {_EXPORT_LINES}"
    )


def _keras(path: Path) -> McdcliError:
    return McdcliError(
        f"{path} is a Keras or TensorFlow file. Call its dropout layers with training=True, and export it to "
        'ONNX: model.export("model.onnx", format="onnx").'
    )


def external_file(model: Path, location: str) -> Path:
    """Return where a tensor's data lies. Symlinks are followed, since model hubs' caches are made of them."""
    if os.path.isabs(location) or ".." in Path(location).parts:
        raise McdcliError(
            f"{model} names weights outside its folder ({location}); export it again in one folder."
        )
    for folder in (model.parent, model.resolve().parent):
        if (folder / location).is_file():
            return folder / location
    raise McdcliError(f"{model} keeps its weights in {location}, which is missing; put that file beside it.")


def model_files(path: Path) -> list[Path]:
    """Return the file, then its external weights; or those files of a folder that make the model."""
    if path.is_dir():
        return contents_of(path).files
    if identify(path) != "onnx":
        return [path]
    locations = set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for match in _LOCATION.finditer(data):
            length = sum((byte & 0x7F) << (7 * at) for at, byte in enumerate(match[1]))
            # A metadata entry may have that key too; a tensor's goes on with another entry or data_location.
            if data[match.end() + length : match.end() + length + 1] in (b"\x6a", b"\x70"):
                locations.add(os.fsdecode(data[match.end() : match.end() + length]))
    return [path, *(external_file(path, location) for location in sorted(locations))]


def model_hash(path: Path) -> str:
    """Return the SHA-256 of the file followed by its external weights. For a single file, sha256sum prints the same."""
    if path.is_dir():
        return contents_of(path).hash()
    digest = hashlib.sha256()
    for part in model_files(path):
        with part.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
