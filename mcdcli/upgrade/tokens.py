"""How releases read a text: trimmed, and by tokenizer.json alone, which the files beside it may overrule."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mcdcli.inputs.text import files
from mcdcli.inputs.text.conventions import declared_limit
from mcdcli.inputs.text.roles import token_roles, unconfirmed_length
from mcdcli.settings import Settings
from mcdcli.types import InputSpec

_KEYS_READ = ("model_type", "max_position_embeddings", "n_positions", "model_max_length", "pad_token_id")


def as_released(settings: Settings) -> Settings:
    """Return settings under which texts get the tokens that a release gave them."""
    if not settings.text_column:
        return settings
    file, configured = files.tokenizer_file(settings), files.configuration(settings)
    truncation, padding = _own_settings(files.text_of(file) if file else "{}")
    found = {key: configured[key] for key in (*_KEYS_READ, "vocab_size") if key in configured}
    found["padding_side"] = padding.get("direction") or configured.get("padding_side", "right")
    found["truncation_side"] = truncation.get("direction", "right")
    if truncation.get("max_length") and not settings.max_tokens:
        found["model_max_length"] = min(filter(None, (truncation["max_length"], declared_limit(configured))))
    return replace(settings, own_text_configuration=found, trims_texts=True)


def _own_settings(definition: str) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        found = json.loads(definition)
        return dict(found.get("truncation") or {}), dict(found.get("padding") or {})
    except (ValueError, TypeError, AttributeError):  # building the tokenizer says what is wrong
        return {}, {}


def padded_shape(specs: Sequence[InputSpec], settings: Settings) -> dict[str, Any]:
    """Return the --shape that a model with no mask now needs. Releases padded its texts unasked."""
    length = unconfirmed_length(specs, settings) if settings.text_column else None
    return {"shape": [length]} if length else {}


def were_other_tokens(specs: Sequence[InputSpec], settings: Settings) -> bool:
    """Tell whether a release gave some texts other tokens than they get today."""
    if not (settings.text_column and token_roles(specs)):
        return False
    from mcdcli.inputs.text.tokens import make_token_encoder

    return make_token_encoder(specs, as_released(settings)) != make_token_encoder(specs, settings)
