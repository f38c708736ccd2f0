"""The tokenizer that goes with a model, and what the files beside it say of it."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.inputs.text.conventions import KEYS_READ, as_configured
from mcdcli.settings import Settings
from mcdcli.settings.values import read_text

TOKENIZER = "tokenizer.json"


def tokenizer_file(settings: Settings) -> Path | None:
    if settings.tokenizer or not settings.text_column:
        return settings.tokenizer
    return tokenizer_beside(settings.model_folder)


def tokenizer_beside(model_folder: Path | None) -> Path | None:
    return file_beside(model_folder, TOKENIZER)


def file_beside(model_folder: Path | None, name: str) -> Path | None:
    return _first_file(_model_folders(model_folder), name)


def tokenizer_hash(settings: Settings) -> str | None:
    """Return the tokenizer's hash. Another vocabulary gives other scores, as another model would."""
    if settings.own_tokenizer:
        return "the folder's own"  # whose files are part of the model's hash
    definition = definition_of(settings)
    return None if definition is None else hashlib.sha256(definition.encode()).hexdigest()


def definition_of(settings: Settings) -> str | None:
    """Return the tokenizer as a tokenizer.json spells it, if there is one."""
    if settings.own_tokenizer:
        return settings.own_tokenizer()
    file = tokenizer_file(settings)
    return None if file is None else as_configured(text_of(file), configuration(settings))


def text_of(file: Path) -> str:
    try:
        return read_text(file)
    except ValueError as error:
        raise UsageError(f"--tokenizer {error}.") from error


def configuration(settings: Settings) -> dict[str, Any]:
    """Merge config.json and tokenizer_config.json. Each is looked for beside its own subject first."""
    if settings.own_text_configuration is not None:
        return dict(settings.own_text_configuration)
    folders = list(_model_folders(settings.model_folder))
    named = [settings.tokenizer.parent] if settings.tokenizer else []
    found: dict[str, Any] = {}
    for name, places in (("config.json", folders + named), ("tokenizer_config.json", named + folders)):
        if file := _first_file(places, name):
            try:
                found |= {key: each for key, each in json.loads(read_text(file)).items() if each is not None}
            except (ValueError, AttributeError) as error:
                raise UsageError(
                    f"{file} is no JSON object ({error}); copy it again, or remove it."
                ) from error
    return {key: found[key] for key in KEYS_READ if key in found}


def _first_file(folders: Iterable[Path], name: str) -> Path | None:
    return next((each / name for each in folders if os.path.isfile(each / name)), None)


def _model_folders(folder: Path | None) -> Iterator[Path]:
    if folder:
        yield folder
        if folder.absolute().name == "onnx":  # as on model hubs
            yield folder.absolute().parent
