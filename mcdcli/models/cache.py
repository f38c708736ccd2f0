"""Prepared models on disk. It is only a cache: missing, read-only or damaged, a run still works."""

import hashlib
import json
import os
import tempfile
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

BUDGET_BYTES = 2 << 30
_SUFFIX = ".mcdcache"


def cache_key(*parts: object) -> str:
    return hashlib.sha256(repr((_code_fingerprint(), parts)).encode()).hexdigest()[:40]


def fetch(key: str) -> tuple[dict[str, Any], dict[str, bytes]] | None:
    """Return the facts and files stored under a key, if they are whole: zip checks each part's CRC."""
    try:
        entry = _folder() / (key + _SUFFIX)
        with zipfile.ZipFile(entry) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        facts = json.loads(files.pop("facts"))
        if facts.pop("key") != key or facts.pop("files") != sorted(files):
            return None
    except Exception:  # damage surfaces as many kinds of error
        return None
    with suppress(OSError):
        os.utime(entry)
    return facts, files


def store(key: str, facts: dict[str, Any], files: dict[str, bytes]) -> None:
    with suppress(OSError, RuntimeError):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, partial = tempfile.mkstemp(dir=folder, suffix=_SUFFIX)
        try:
            with open(handle, "wb") as file, zipfile.ZipFile(file, "w") as archive:
                archive.writestr("facts", json.dumps(facts | {"key": key, "files": sorted(files)}))
                for name, data in files.items():
                    archive.writestr(name, data)
            os.replace(partial, folder / (key + _SUFFIX))
        finally:
            Path(partial).unlink(missing_ok=True)
        _drop_least_recently_used(folder)


def _drop_least_recently_used(folder: Path) -> None:
    entries = [(entry.stat(), entry) for entry in folder.glob("*" + _SUFFIX)]
    used = 0
    for status, entry in sorted(entries, key=lambda each: -each[0].st_mtime):
        if used and used + status.st_size > BUDGET_BYTES:
            entry.unlink(missing_ok=True)
        used += status.st_size


def _folder() -> Path:
    if chosen := os.environ.get("MCDCLI_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("mcdcli")


@cache
def _code_fingerprint() -> str:
    """Return a hash of this package's code.

    An entry is valid only for the code that made it, whatever the version number says.
    """
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
