"""What transformers makes of a model's config.json and tokenizer_config.json.

A folder's tokenizer is built by that library itself. An ONNX export must give the same tokens without it.
"""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

Configuration = Mapping[str, Any]

_BERTS_SWITCHES = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
KEYS_READ = (
    *("model_type", "max_position_embeddings", "n_positions", "pad_token_id", "vocab_size"),
    *("tokenizer_class", "model_max_length", "truncation_side", "padding_side", "pad_token"),
    *("add_prefix_space", "split_special_tokens", "transformers_version", *_BERTS_SWITCHES),
)
USUAL_LIMIT = 512  # of tokens, where nothing says
NO_LIMIT = 1 << 20  # transformers writes 1e30 for none
# These number their positions from just after the padding's id, and so have fewer than they say.
_OFFSET_POSITIONS = {
    *("camembert", "data2vec-text", "esm", "ibert", "layoutlmv3", "lilt", "longformer", "luke", "markuplm"),
    *("mpnet", "roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod"),
}
# Tokenizer classes, by how `_class_of` begins.
_PAD_LEFT = ("codellama", "cohere", "ergo", "gemma", "llama", "xlnet")
_TAKE_THE_FILE = ("pretrainedtokenizer", "tokenizersbackend")
_HAVE_A_LOWERCASE_STEP = ("albert", "debertav2", "rembert", "xlnet")
_LOWERCASE = {"type": "Lowercase"}


def first_position(configured: Configuration) -> int:
    if (kind := configured.get("model_type")) not in _OFFSET_POSITIONS:
        return 0
    padding = configured.get("pad_token_id")
    return padding + 1 if isinstance(padding, int) and kind != "mpnet" else 2


def declared_limit(configured: Configuration) -> int | None:
    """Return the most tokens that the model takes."""
    positions = configured.get("max_position_embeddings") or configured.get("n_positions")
    if isinstance(positions, int):
        positions -= first_position(configured)
    limits = (positions, configured.get("model_max_length"))
    return min((each for each in limits if isinstance(each, int) and 0 < each < NO_LIMIT), default=None)


def cuts_left(truncation: Mapping[str, Any] | None, configured: Configuration) -> bool:
    return str(configured.get("truncation_side") or (truncation or {}).get("direction")).lower() == "left"


def pads_left(padding: Mapping[str, Any] | None, configured: Configuration) -> bool:
    side = configured.get("padding_side") or (padding or {}).get("direction")
    return str(side).lower() == "left" if side else _class_of(configured).startswith(_PAD_LEFT)


def pad_id(tokenizer: Any, configured: Configuration) -> int | None:
    named = configured.get("pad_token")
    named = named.get("content") if isinstance(named, dict) else named
    ids = (
        tokenizer.token_to_id(named) if isinstance(named, str) else None,
        (tokenizer.padding or {}).get("pad_id"),
        configured.get("pad_token_id"),
        *map(tokenizer.token_to_id, ("[PAD]", "<pad>")),
    )
    return next((each for each in ids if isinstance(each, int) and each >= 0), None)


def as_configured(definition: str, configured: Configuration) -> str:
    """Return a tokenizer.json with what the configuration overrules in it; or else the very same text."""
    try:
        parts = msgspec.json.decode(definition, type=dict[str, msgspec.Raw])  # the vocabulary stays unparsed
        own = {
            name: msgspec.json.decode(parts.get(name, b"null")) or {}
            for name in ("normalizer", "pre_tokenizer", "truncation")
        }
        changed = {name: each for name, each in _overruled(own, configured).items() if each != own[name]}
    except (msgspec.DecodeError, AttributeError, LookupError, TypeError):
        return definition  # building it says what is wrong
    return msgspec.json.encode(parts | changed).decode() if changed else definition


def _overruled(own: Mapping[str, dict[str, Any]], configured: Configuration) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if (left := cuts_left(own["truncation"], configured)) != cuts_left(own["truncation"], {}):
        endless = {"max_length": NO_LIMIT, "strategy": "LongestFirst", "stride": 0}
        found["truncation"] = (own["truncation"] or endless) | {"direction": "Left" if left else "Right"}
    if _class_of(configured).startswith(_TAKE_THE_FILE):
        return found
    if own["pre_tokenizer"].get("type") == "ByteLevel" and "add_prefix_space" in configured:
        found["pre_tokenizer"] = own["pre_tokenizer"] | {"add_prefix_space": configured["add_prefix_space"]}
    return found | {"normalizer": _normalizer(own["normalizer"], configured)}


def _normalizer(own: dict[str, Any], configured: Configuration) -> dict[str, Any]:
    if own.get("type") == "BertNormalizer":
        return own | {name: configured[key] for key, name in _BERTS_SWITCHES.items() if key in configured}
    steps = own.get("normalizers", [own] if own else [])
    lowers = configured.get("do_lower_case", _LOWERCASE in steps)
    if lowers == (_LOWERCASE in steps) or not _class_of(configured).startswith(_HAVE_A_LOWERCASE_STEP):
        return own
    others = [step for step in steps if step != _LOWERCASE]
    return {"type": "Sequence", "normalizers": [_LOWERCASE, *others] if lowers else others}


def _class_of(configured: Configuration) -> str:
    return re.sub("[-_]", "", str(configured.get("tokenizer_class") or configured.get("model_type"))).lower()
