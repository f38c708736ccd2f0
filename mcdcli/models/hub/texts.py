"""A text classifier's tokenizer, as its library builds it, and the tokens that its export is tried on."""

import shutil
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch

from mcdcli.inputs.text.conventions import NO_LIMIT, USUAL_LIMIT, declared_limit
from mcdcli.models.hub.refusals import BY_HAND, RefusalError
from mcdcli.models.hub.tracing import Feed

_WORDS = "The model reads these words only to be traced and then to be checked against its own library"
_MOST_TOKENS = 2048  # attention's memory grows with the square


def saved_tokenizer(model: Any, files: list[str]) -> Any:
    """Build the tokenizer, and write it to tokenizer.json with the sides on which its class cuts and pads."""
    import transformers

    Path("words").mkdir()
    for file in files:
        shutil.copyfile(file, Path("words", Path(file).name))
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        "words", config=model.config, local_files_only=True, trust_remote_code=False
    )
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise RefusalError(f"its {type(tokenizer).__name__} has no tokenizer.json form. {BY_HAND}")
    backend = tokenizer.backend_tokenizer
    backend.enable_truncation(NO_LIMIT, direction=tokenizer.truncation_side)
    backend.no_padding()
    if (pad := tokenizer.pad_token_id) is not None:
        backend.enable_padding(direction=tokenizer.padding_side, pad_id=pad, pad_token=tokenizer.pad_token)
    backend.save("tokenizer.json", pretty=False)
    return tokenizer


def feeds_for(model: Any, tokenizer: Any) -> tuple[list[Feed], Feed]:
    """Return batches of short texts, and one long text.

    They have several sizes and lengths: a trace may have fixed either, or dropped a mask of ones.
    """
    configured = model.config.to_dict() | {"model_max_length": getattr(tokenizer, "model_max_length", None)}
    most = min(declared_limit(configured) or USUAL_LIMIT, _MOST_TOKENS)
    # Where --tokenizer stands in for the folder's own, a pair still needs its types.
    is_typed = (
        "token_type_ids" in tokenizer.model_input_names
        if tokenizer
        else configured.get("type_vocab_size", 0) > 1
    )
    names = ["input_ids", "attention_mask", *["token_type_ids"] * is_typed]
    text_config = model.config.get_text_config()
    if getattr(text_config, "pad_token_id", None) is None:
        # A decoder answers at the last token that is no padding. mcdcli adds none, and no token has this id.
        text_config.pad_token_id = -1

    def tokens(count: int) -> Feed:
        if tokenizer is None:
            ids = [5 + at % 7 for at in range(min(count, most))]
            return {"input_ids": ids, "attention_mask": [1] * len(ids), "token_type_ids": [0] * len(ids)}
        text = " ".join(islice(cycle(_WORDS.split()), count))
        return dict(tokenizer(text, truncation=True, max_length=most, return_attention_mask=True))

    def batch(*counts: int) -> Feed:
        rows, pad = list(map(tokens, counts)), max(text_config.pad_token_id, 0)
        return {name: _padded([row[name] for row in rows], pad * (name == "input_ids")) for name in names}

    return [batch(7, 3), batch(18, 2, 9), batch(1)], batch(most)


def _padded(rows: list[list[int]], filling: int) -> Any:
    length = max(map(len, rows))
    return torch.tensor([row + [filling] * (length - len(row)) for row in rows])
