"""The shapes and types of the inputs that a trace was made with. torch saves them, but does not load them again."""

import itertools
import pickletools
import zipfile
from pathlib import Path

from mcdcli.types import Shape

_STORAGES = {"Float": "float32", "Half": "float32", "BFloat16": "float32", "Double": "float64"}
_STORAGES |= {"Byte": "uint8", "Int": "int32", "Long": "int64", "Bool": "bool"}


def example_inputs(path: Path) -> list[tuple[Shape, str | None]]:
    """Read from the pickle's opcodes, which are never run: each storage, its offset, then its sizes."""
    with zipfile.ZipFile(path) as archive:
        name = next((name for name in archive.namelist() if name.endswith("/traced_inputs.pkl")), None)
        if name is None:
            return []
        steps = [(opcode.name, value) for opcode, value, _ in pickletools.genops(archive.read(name))]
    if [value for name, value in steps if name == "BINUNICODE"][:1] != ["forward"]:
        return []
    found, storage, remembered = [], "", {}
    for at, (name, value) in enumerate(steps):
        if name == "GLOBAL" and str(value).endswith("Storage"):
            storage = remembered[steps[at + 1][1]] = str(value).removeprefix("torch ").removesuffix("Storage")
        elif name.endswith("BINGET"):
            storage = remembered.get(value, storage)
        elif name == "BINPERSID":
            after = itertools.takewhile(lambda step: "TUPLE" not in step[0], steps[at:])
            _offset, *sizes = (n for name, n in after if name.startswith("BININT") and isinstance(n, int))
            found.append((tuple(sizes), _STORAGES.get(storage)))
    return found
