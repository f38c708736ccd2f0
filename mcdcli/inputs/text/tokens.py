"""From texts to the tensors of a model's inputs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from mcdcli.errors import UsageError
from mcdcli.inputs.text import files
from mcdcli.inputs.text.roles import IDS, LENGTH, MASK, POSITIONS, TYPES
from mcdcli.inputs.text.words import unknown_words
from mcdcli.settings import Settings
from mcdcli.types import ANY_LENGTH, Array, InputSpec, Shape

USUAL_LIMIT = 512  # where nothing says


@dataclass
class Tokens:
    """The tokens of N texts. The lists hold rows."""

    tensors: dict[str, Array] = field(default_factory=dict)  # (N, ...) for each input
    empty: list[int] = field(default_factory=list)
    cut: list[int] = field(default_factory=list)
    unknown: dict[int, str] = field(default_factory=dict)  # those mostly of unknown words, and how many


@dataclass(frozen=True)
class TokenEncoder:
    definition: str  # of the tokenizer, which is built once in each process
    inputs: tuple[tuple[InputSpec, str], ...]  # with their roles
    limit: int
    limit_is_named: bool  # by the user, who thereby accepts that longer texts are cut
    length: int | None  # where the model takes only one
    pad_id: int
    pads_left: bool
    unknown_id: int | None
    first_position: int

    def shape_of(self, spec: InputSpec, role: str) -> Shape:
        if role == LENGTH:
            return (1,) if spec.shape else ()
        return (self.length,) if self.length else ANY_LENGTH

    def encode(self, texts: Sequence[str]) -> Tokens:
        tokenizer, tokens = _built(self.definition, self.limit), Tokens()
        rows: list[Mapping[str, Sequence[int]]] = []
        for at, text in enumerate(texts):
            found = tokenizer.encode(text)
            if not text.strip() or all(found.special_tokens_mask):
                tokens.empty.append(at)
            elif words := self._unknown_words(found, text):
                tokens.unknown[at] = words
            if found.overflowing:
                tokens.cut.append(at)
            positions = range(self.first_position, self.first_position + len(found))
            rows.append({IDS: found.ids, TYPES: found.type_ids, MASK: [1] * len(found), POSITIONS: positions})
        tokens.tensors = {spec.name: self._tensor(rows, spec, role) for spec, role in self.inputs}
        return tokens

    def _unknown_words(self, found: Any, text: str) -> str | None:
        """Say so if most words are unknown. A tokenizer with no token for them leaves them out, or spells bytes."""
        if self.unknown_id is not None and self.unknown_id not in found.ids:
            return None
        if self.unknown_id is None and not any(map(str.isalnum, text)):
            return None
        spans = [(token, *span) for token, span in zip(found.ids, found.offsets, strict=True) if span[1]]
        first, last = (spans[0][1], spans[-1][2]) if found.overflowing and spans else (0, len(text))
        # SentencePiece's mark of a word's start is known, and lies on the unknown character after it.
        lost = {start for token, start, _ in spans if token == self.unknown_id}
        known = ((start - first, end - first) for _, start, end in spans if start not in lost)
        return unknown_words(text[first:last], known)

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
    if file is None or (definition := files.definition_of(settings)) is None:
        raise UsageError(
            f"The model takes tokens, and no {files.TOKENIZER} lies beside it. Put the one from its training "
            "there, or name it with --tokenizer. In transformers, tokenizer.save_pretrained writes it."
        )
    configured = files.configuration(settings)
    tokenizer = _parsed(definition, file)
    _check_members(tokenizer, file, settings)
    _check_vocabulary(tokenizer, file, inputs, configured)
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
        bool(settings.max_tokens),
        length,
        next((each for each in pad_ids if isinstance(each, int)), 0),
        (padding.get("direction") or configured.get("padding_side")) == "left",
        _unknown_id(tokenizer, definition),
        files.first_position(configured),
    )


def _parsed(definition: str, file: Path) -> Any:
    try:
        return Tokenizer.from_str(definition)
    except Exception as error:  # the library has no error of its own
        raise UsageError(
            f"{file} is not a tokenizer of the tokenizers library ({error}); name a {files.TOKENIZER}."
        ) from error


def _check_members(tokenizer: Any, file: Path, settings: Settings) -> None:
    """Refuse members of an ensemble that have another vocabulary, unless --tokenizer names one for all."""
    if settings.tokenizer:
        return
    for member in settings.ensemble:
        own = files.tokenizer_beside(member if member.is_dir() else member.parent)
        if own and _parsed(files.text_of(own), own).get_vocab(False) != tokenizer.get_vocab(False):
            raise UsageError(
                f"The members of an ensemble get the same tokens, but {own} has another vocabulary than {file}. "
                "Use members that were trained with one tokenizer."
            )


def _check_vocabulary(
    tokenizer: Any, file: Path, inputs: Sequence[tuple[InputSpec, str]], configured: dict[str, Any]
) -> None:
    tables = [count for spec, role in inputs if role == IDS for _, count in spec.lookups]
    for size, source in (
        (configured.get("vocab_size"), "config.json says that "),
        (max(tables, default=None), ""),
    ):
        if isinstance(size, int) and tokenizer.get_vocab_size(False) > size:
            raise UsageError(
                f"{file} knows {tokenizer.get_vocab_size(False):,} tokens, but {source}the model knows {size:,}. "
                "Name the model's own tokenizer with --tokenizer."
            )


def _unknown_id(tokenizer: Any, definition: str) -> int | None:
    model = json.loads(definition)["model"]
    found: int | None = (
        tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
    )
    return found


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
