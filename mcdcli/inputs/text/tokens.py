"""From texts to the tensors of a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from mcdcli.errors import UsageError
from mcdcli.inputs.text import files
from mcdcli.inputs.text.roles import IDS, LENGTH, MASK, POSITIONS, TYPES
from mcdcli.records import ANY_LENGTH, Array, InputSpec, Shape
from mcdcli.settings import Settings

USUAL_LIMIT = 512  # where nothing says


@dataclass(frozen=True)
class TokenEncoder:
    definition: str  # of the tokenizer, which is built once in each process
    inputs: tuple[tuple[InputSpec, str], ...]  # with their roles
    limit: int
    length: int | None  # where the model takes only one
    pad_id: int
    pads_left: bool

    def shape_of(self, spec: InputSpec, role: str) -> Shape:
        if role == LENGTH:
            return (1,) if spec.shape else ()
        return (self.length,) if self.length else ANY_LENGTH

    def encode(self, texts: Sequence[str]) -> tuple[dict[str, Array], list[int], list[int]]:
        """N texts -> (N, ...) for each input; the rows that hold no token; and those that were cut."""
        tokenizer = _built(self.definition, self.limit)
        rows: list[Mapping[str, Sequence[int]]] = []
        empty, cut = [], []
        for at, text in enumerate(texts):
            found = tokenizer.encode(text)
            empty += [at] if not text.strip() or all(found.special_tokens_mask) else []
            cut += [at] if found.overflowing else []
            count = len(found)
            rows.append({IDS: found.ids, TYPES: found.type_ids, MASK: [1] * count, POSITIONS: range(count)})
        return {spec.name: self._tensor(rows, spec, role) for spec, role in self.inputs}, empty, cut

    def _tensor(self, rows: Sequence[Mapping[str, Sequence[int]]], spec: InputSpec, role: str) -> Array:
        if role == LENGTH:
            return np.array([len(row[IDS]) for row in rows], spec.dtype).reshape(
                -1, *self.shape_of(spec, role)
            )
        if self.length is None:
            return np.fromiter((np.array(row[role], spec.dtype) for row in rows), object, len(rows))
        padded = np.full((len(rows), self.length), self.pad_id if role == IDS else 0, spec.dtype)
        for line, row in zip(padded, rows, strict=True):
            start = self.length - len(row[role]) if self.pads_left else 0
            line[start : start + len(row[role])] = row[role]
        return padded


def make_token_encoder(inputs: Sequence[tuple[InputSpec, str]], settings: Settings) -> TokenEncoder:
    file = settings.model_folder if settings.own_tokenizer else files.tokenizer_file(settings)
    if file is None:
        raise UsageError(
            f"The model takes tokens, and no {files.TOKENIZER} lies beside it. Put the one from its training "
            "there, or name it with --tokenizer. In transformers, tokenizer.save_pretrained writes it."
        )
    definition = settings.own_tokenizer() if settings.own_tokenizer else files.text_of(file)
    configured = files.configuration(settings)
    try:
        tokenizer = Tokenizer.from_str(definition)
    except Exception as error:  # the library has no error of its own
        raise UsageError(
            f"{file} is not a tokenizer of the tokenizers library ({error}); name a {files.TOKENIZER}."
        ) from error
    if isinstance(size := configured.get("vocab_size"), int) and tokenizer.get_vocab_size(False) > size:
        raise UsageError(
            f"{file} knows {tokenizer.get_vocab_size(False):,} tokens, but config.json says that the model knows "
            f"{size:,}. Name the model's own tokenizer with --tokenizer."
        )
    length = next(
        (spec.shape[0] for spec, role in inputs if role != LENGTH and spec.shape and spec.shape[0]), None
    )
    padding = tokenizer.padding or {}
    pad_ids = (
        padding.get("pad_id"),
        configured.get("pad_token_id"),
        *map(tokenizer.token_to_id, ("[PAD]", "<pad>")),
    )
    return TokenEncoder(
        definition,
        tuple(inputs),
        _limit(tokenizer, length, configured, settings),
        length,
        next((each for each in pad_ids if isinstance(each, int)), 0),
        (padding.get("direction") or configured.get("padding_side")) == "left",
    )


def _limit(tokenizer: Any, length: int | None, configured: dict[str, Any], settings: Settings) -> int:
    most = min(filter(None, (length, files.declared_limit(configured))), default=None)
    if settings.max_tokens and most and settings.max_tokens > most:
        raise UsageError(
            f"--max-tokens is {settings.max_tokens}, but the model takes at most {most}; lower it."
        )
    own = (tokenizer.truncation or {}).get("max_length")
    limit = settings.max_tokens or min(filter(None, (most, own)), default=USUAL_LIMIT)
    if limit <= (added := tokenizer.num_special_tokens_to_add(False)):
        raise UsageError(
            f"The tokenizer adds {added} tokens of its own, so {limit} hold no text; raise --max-tokens."
        )
    return int(limit)


@lru_cache(maxsize=4)
def _built(definition: str, limit: int) -> Any:
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_padding()
    tokenizer.enable_truncation(limit, direction=(tokenizer.truncation or {}).get("direction", "right"))
    if getattr(tokenizer.model, "dropout", None):  # for training: it splits a text another way each time
        tokenizer.model.dropout = None
    return tokenizer
