"""The tokenizer that goes with a model, and what the files beside it say of a text's length."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.settings import Settings
from mcdcli.settings.values import read_text

TOKENIZER = "tokenizer.json"
# All that is read of the `configuration`.
_KEYS_READ: tuple[str, ...] = ("model_type", "max_position_embeddings", "n_positions", "model_max_length")
_KEYS_READ += ("pad_token_id", "padding_side", "vocab_size")
_NO_LIMIT = 1 << 20  # transformers writes 1e30 for none
# These number their positions from just after the padding's id, and so have fewer than they say.
_OFFSET_POSITIONS = {
    "roberta",
    "xlm-roberta",
    "xlm-roberta-xl",
    "camembert",
    "longformer",
    "mpnet",
    "data2vec-text",
}


def tokenizer_file(settings: Settings) -> Path | None:
    if settings.tokenizer or not settings.text_column:
        return settings.tokenizer
    return tokenizer_beside(settings.model_folder)


def tokenizer_beside(model_folder: Path | None) -> Path | None:
    return _first_file(_model_folders(model_folder), TOKENIZER)


def tokenizer_hash(settings: Settings) -> str | None:
    """Return the tokenizer's hash. Another vocabulary gives other scores, as another model would."""
    if settings.own_tokenizer:
        return "the folder's own"  # whose files are part of the model's hash
    file = tokenizer_file(settings)
    return None if file is None else hashlib.sha256(text_of(file).encode()).hexdigest()


def definition_of(settings: Settings) -> str | None:
    """Return the tokenizer as a tokenizer.json spells it, if there is one."""
    if settings.own_tokenizer:
        return settings.own_tokenizer()
    file = tokenizer_file(settings)
    return None if file is None else text_of(file)


def text_of(file: Path) -> str:
    try:
        return read_text(file)
    except ValueError as error:
        raise UsageError(f"--tokenizer {error}.") from error


def configuration(settings: Settings) -> dict[str, Any]:
    """Merge config.json and tokenizer_config.json, from beside the model or else the tokenizer."""
    if settings.own_text_configuration is not None:
        return dict(settings.own_text_configuration)
    folders = [
        *_model_folders(settings.model_folder),
        *([settings.tokenizer.parent] if settings.tokenizer else []),
    ]
    found: dict[str, Any] = {}
    for name in ("tokenizer_config.json", "config.json"):
        if file := _first_file(folders, name):
            try:
                found |= json.loads(read_text(file))
            except (ValueError, TypeError) as error:
                raise UsageError(
                    f"{file} is no JSON object ({error}); copy it again, or remove it."
                ) from error
    return {key: found[key] for key in _KEYS_READ if key in found}


def first_position(configured: dict[str, Any]) -> int:
    return 2 if configured.get("model_type") in _OFFSET_POSITIONS else 0


def declared_limit(configured: dict[str, Any]) -> int | None:
    """Return the most tokens that the model takes."""
    positions = configured.get("max_position_embeddings") or configured.get("n_positions")
    if isinstance(positions, int):
        positions -= first_position(configured)
    limits = (positions, configured.get("model_max_length"))
    return min((each for each in limits if isinstance(each, int) and 0 < each < _NO_LIMIT), default=None)


def _first_file(folders: Iterable[Path], name: str) -> Path | None:
    return next((each / name for each in folders if (each / name).is_file()), None)


def _model_folders(folder: Path | None) -> Iterator[Path]:
    if folder:
        yield folder
        if folder.absolute().name == "onnx":  # as on model hubs
            yield folder.absolute().parent
