"""Whether a file has changed, and whether it is still changing."""

import hashlib
import os
import stat
import time

from mcdcli.types import InputFile

_ODD = 0x9E3779B97F4A7C15


def stamp_of(status: os.stat_result) -> int:
    """Return 63 bits that change with the file. The change time catches copies that keep size and date."""
    return ((status.st_size * _ODD + status.st_mtime_ns) * _ODD + status.st_ctime_ns) % (2**63 - 25)


def is_young(status: os.stat_result, settle: float) -> bool:
    """Tell whether a file was just written. A future date, from a wrong clock, must not make it wait for ever."""
    now = time.time()
    written = status.st_mtime if status.st_mtime < now + settle else status.st_ctime
    return abs(now - written) < settle


def digest_of(path: str, kept: tuple[str, ...]) -> bytes:
    """Digest a file and the cells that go with it; empty if it cannot be read."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return b""
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    except (OSError, ValueError):
        return b""
    digest.update("\0".join(kept).encode(errors="backslashreplace"))
    return digest.digest()[:16]


def digest_of_item(file: InputFile) -> bytes:
    if file.fault and file.fault.content:  # an invalid row of a list, which may name no file
        return hashlib.sha256(file.fault.content + ascii(file.kept).encode()).digest()[:16]
    return digest_of(file.path, cells_of(file))


def cells_of(file: InputFile) -> tuple[str, ...]:
    """Return what its row adds to a file: the kept cells, and digests of what the model's other inputs get."""
    fed = () if file.row is None else (hashlib.sha256(each).hexdigest() for each in file.row.x.contents())
    return (*file.kept, *fed)
