"""Tell a model file's format by its content, and hash it, without loading any runtime."""

import hashlib
import mmap
import os
import re
import shlex
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mcdcli.errors import McdcliError, UsageError
from mcdcli.models.hub.contents import contents_of


class ModuleCopy(NamedTuple):
    """What was saved of a live module."""

    module: Any
    hash: str  # which any equal module gets


MODULE_COPIES: dict[Path, ModuleCopy] = {}  # by the scratch folder that each was saved to
_EXPORT_LINE = '    torch.export.save(torch.export.export(model.eval(), (example_input,)), "model.pt2")'
_EXPORTED = ("folder", "weights")  # their own library makes a network of these
_TORCHS_PICKLE = re.compile(rb"\x80[\x02-\x05].{0,9}\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", re.DOTALL)
# The protobuf bytes of an external tensor's entry: key "location", then the value's length.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


def identify(path: Path) -> str:
    """Return onnx, torchscript, pt2, folder or weights. Anything else is refused, and nothing is ever unpickled."""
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
    if start[8:10] == b'{"' or _TORCHS_PICKLE.match(start):
        return "weights"
    if re.match(rb"\x80[\x02-\x05]", start) or path.suffix in (".joblib", ".skops"):
        raise _pickled(path)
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
        return "weights"
    if path.suffix == ".skops":
        raise _pickled(path)
    if "model.weights.h5" in leaves:
        raise _keras(path)
    raise McdcliError(f"{path} is a zip archive, but no TorchScript or .pt2 model; unpack the model from it.")


def _pickled(path: Path) -> McdcliError:
    return McdcliError(
        f"{path} is a pickle, as scikit-learn's models are, and mcdcli never unpickles, since that can run code. "
        "Load it in Python, and convert it with the package skl2onnx:\n"
        "    exported = skl2onnx.to_onnx(model, x[:1].astype('float32'), target_opset=17)\n"
        "    pathlib.Path('model.onnx').write_bytes(exported.SerializeToString())\n"
        f"For a torch model, save its state_dict with torch.save, or export it:\n{_EXPORT_LINE}"
    )


def is_exported(path: Path) -> bool:
    return identify(path) in _EXPORTED


def check_arch(members: Sequence[Path], arch: str | None) -> None:
    """Refuse weights that come with no architecture, and an architecture that comes with no weights."""
    weights = next((each for each in members if identify(each) == "weights"), None)
    if arch and not weights:
        raise UsageError(f"--arch is for a file of weights, and {members[0]} holds its network; remove it.")
    if arch or not weights:
        return
    if (weights.parent / "config.json").is_file():
        raise McdcliError(
            f"{weights} holds weights but no network; name its folder, {shlex.quote(str(weights.parent))}, or its "
            "architecture with --arch."
        )
    raise McdcliError(
        f"{weights} holds weights but no network: a state_dict, safetensors, or a pickled module, which mcdcli "
        "never unpickles. Name the architecture, such as --arch torchvision:resnet18 or --arch timm:convnext_tiny. "
        f"For a network of your own, give mcdcli.score the module itself, or export it:\n{_EXPORT_LINE}"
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
    if path.parent in MODULE_COPIES:
        return MODULE_COPIES[path.parent].hash
    digest = hashlib.sha256()
    for part in model_files(path):
        with part.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
