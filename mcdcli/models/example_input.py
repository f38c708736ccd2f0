"""The shape and type of the input that a trace was made with. torch saves it, but does not load it again."""

import itertools
import pickletools
import zipfile
from pathlib import Path

from mcdcli.records import Shape

_STORAGES = {"Float": "float32", "Half": "float32", "BFloat16": "float32", "Double": "float64"}
_STORAGES |= {"Byte": "uint8", "Int": "int32", "Long": "int64"}


def example_input(path: Path) -> tuple[Shape, str] | None:
    """Read from the pickle's opcodes, which are never run: the first storage, its offset, then its sizes."""
    with zipfile.ZipFile(path) as archive:
        name = next((name for name in archive.namelist() if name.endswith("/traced_inputs.pkl")), None)
        if name is None:
            return None
        steps = [(opcode.name, value) for opcode, value, _ in pickletools.genops(archive.read(name))]
    names = [name for name, _ in steps]
    texts = [value for name, value in steps if name == "BINUNICODE"]
    if "BINPERSID" not in names or texts[:1] != ["forward"]:
        return None
    storage = next(str(value) for name, value in steps if name == "GLOBAL" and str(value).endswith("Storage"))
    after = itertools.takewhile(
        lambda step: not step[0].startswith("TUPLE"), steps[names.index("BINPERSID") :]
    )
    _offset, *sizes = (value for name, value in after if name.startswith("BININT") and isinstance(value, int))
    dtype = _STORAGES.get(storage.removeprefix("torch ").removesuffix("Storage"))
    return (tuple(sizes), dtype) if dtype and len(sizes) > 1 else None
