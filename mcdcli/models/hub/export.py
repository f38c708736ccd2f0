"""The export of a folder, or of weights: made once, in a process of its own, and then taken from the cache."""

import hashlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mcdcli.errors import McdcliError
from mcdcli.models import cache
from mcdcli.models.adapted import read_adapted
from mcdcli.models.files import model_hash
from mcdcli.models.hub.contents import CONFIG, Contents, contents_of
from mcdcli.settings import Settings

Size = tuple[int, int] | None
NETWORK, TOKENIZER = "model.onnx", "tokenizer.json"
_EXPORTER = Path(__file__).with_name("exporter.py")
_OFFLINE = ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY")


def export_of(model: Path, hash: str, settings: Settings, part: str = NETWORK) -> bytes:
    """Return the network, or its tokenizer. A trace holds for one size of picture only."""
    contents = _contents(model, settings)
    size = None if contents.kind == "text" else settings.size
    if stored := cache.fetch(_key(hash, settings.arch, size, part)):
        return stored[1][part]
    return _export_anew(contents, hash, settings.arch, size)[part]


def config_of(weights: Path, settings: Settings) -> dict[str, Any]:
    """Return what the library says of --arch. Only the exporter may import that, so it exports the network too."""
    hash, arch = model_hash(weights), settings.arch
    stored = cache.fetch(_key(hash, arch, CONFIG))
    made = stored[1] if stored else _export_anew(_contents(weights, settings), hash, arch, settings.size)
    return dict(json.loads(made[CONFIG]))


@contextmanager
def as_onnx_file(model: Path, hash: str, settings: Settings) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="mcdcli-") as scratch:
        file = Path(scratch, NETWORK)
        file.write_bytes(export_of(model, hash, settings))
        yield file


def _contents(model: Path, settings: Settings) -> Contents:
    if model.is_dir():
        return contents_of(model)
    return Contents(model, "weights", {"arch": settings.arch}, (model,), ())


def _export_anew(contents: Contents, hash: str, arch: str | None, size: Size) -> dict[str, bytes]:
    made = _exported(contents, size)
    if model_hash(contents.folder) != hash:
        raise McdcliError(f"{contents.folder} changed while it was in use; run again.")
    if CONFIG in made:  # the run goes on at the size that it declares
        cache.store(_key(hash, arch, CONFIG), {}, {CONFIG: made[CONFIG]})
        size = size or tuple(json.loads(made[CONFIG])["pretrained_cfg"]["input_size"][1:])
    for name in made.keys() - {CONFIG}:
        cache.store(_key(hash, arch, size, name), {}, {name: made[name]})
    return made


def with_own_tokenizer(model: Path | None, settings: Settings) -> Settings:
    """Return the settings with the tokenizer of a folder, or of an adapted model.

    A folder's is the one that transformers builds, from a tokenizer.json or from older files.
    """
    if model and not settings.tokenizer and model.is_dir() and contents_of(model).tokenizer:
        # Hashed now, so that a long-lived scorer keeps the tokenizer that goes with its network.
        return replace(settings, own_tokenizer=partial(_tokenizer, model, contents_of(model).hash()))
    adapted = read_adapted(model) if model and settings.text_column and not settings.tokenizer else None
    if adapted and adapted.tokenizer:
        own = partial(str, adapted.tokenizer)
        return replace(settings, own_tokenizer=own, own_text_configuration=adapted.text_configuration)
    return settings


def _tokenizer(folder: Path, hash: str) -> str:
    return export_of(folder, hash, Settings(), TOKENIZER).decode()


def _key(*parts: object) -> str:
    """Return an export's key in the cache. An export is slow, so it outlives changes to the rest of mcdcli."""
    code = b"".join(file.read_bytes() for file in sorted(_EXPORTER.parent.glob("*.py")))
    return hashlib.sha256(code + repr(parts).encode()).hexdigest()[:40]


def _exported(contents: Contents, size: Size) -> dict[str, bytes]:
    library = "timm" if contents.kind == "timm" else "transformers"
    if contents.kind == "weights":
        library = contents.config["arch"].partition(":")[0]
    if importlib.util.find_spec(library) is None:
        raise McdcliError(
            f"{contents.folder} needs {library}, to be exported once; install it with: "
            "pip install 'mcdcli[transformers]'"
        )
    order: dict[str, object] = {"kind": contents.kind, "config": contents.config, "size": size}
    order |= {
        name: [str(file.absolute()) for file in getattr(contents, name)] for name in ("weights", "tokenizer")
    }
    with tempfile.TemporaryDirectory(prefix="mcdcli-") as scratch:
        # With -P and an empty working folder, no Python file that came with the model can be imported.
        done = subprocess.run(
            [sys.executable, "-P", _EXPORTER],
            input=json.dumps(order).encode(),
            cwd=scratch,
            env=os.environ | dict.fromkeys(_OFFLINE, "1"),
            capture_output=True,
        )
        if done.returncode:
            fault = Path(scratch, "fault")
            cause = (
                fault.read_text("utf-8") if fault.exists() else "the exporter was stopped; is memory short?"
            )
            log = RuntimeError(done.stderr.decode(errors="replace"))  # for --debug
            raise McdcliError(f"{contents.folder} could not be exported: {cause}") from log
        made = (Path(scratch, name) for name in (NETWORK, TOKENIZER, CONFIG))
        return {file.name: file.read_bytes() for file in made if file.exists()}
