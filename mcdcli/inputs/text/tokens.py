"""From texts to the tensors of a model's inputs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer, processors

from mcdcli.errors import UsageError
from mcdcli.inputs.text import conventions, files
from mcdcli.inputs.text.cutting import cut_to
from mcdcli.inputs.text.roles import (
    IDS,
    LENGTH,
    MASK,
    POSITIONS,
    TYPES,
    fixed_length,
    token_roles,
    unconfirmed_length,
)
from mcdcli.inputs.text.words import unknown_words
from mcdcli.settings import Settings
from mcdcli.types import ANY_LENGTH, Array, InputSpec, Shape


@dataclass
class Tokens:
    """The tokens of N texts, or pairs of texts. Keys are (row, place in the pair)."""

    tensors: dict[str, Array] = field(default_factory=dict)  # (N, ...) for each input
    cut: list[int] = field(default_factory=list)  # rows
    empty: list[tuple[int, int]] = field(default_factory=list)
    unknown: dict[tuple[int, int], str] = field(default_factory=dict)  # mostly of unknown words, and how many


@dataclass(frozen=True)
class Padding:
    """For a model that takes only one length."""

    length: int
    id: int
    on_left: bool


@dataclass(frozen=True)
class TokenEncoder:
    definition: str  # of the tokenizer, which is built once in each process
    splits_special_tokens: bool  # where a text spells one
    inputs: tuple[tuple[InputSpec, str], ...]  # with their roles
    limit: int
    limit_is_named: bool  # by the user, who thereby accepts that longer texts are cut
    cuts_left: bool
    padding: Padding | None
    unknown_id: int | None
    first_position: int

    @property
    def layout(self) -> str:
        """Say what shapes the tensors beside the definition. Policies hold these words, so they must stay."""
        parts = [f"cut at {self.limit} tokens"]
        if self.padding:
            parts.append(
                f"padded with {self.padding.id} on the {'left' if self.padding.on_left else 'right'}"
            )
        if self.first_position and POSITIONS in (role for _, role in self.inputs):
            parts.append(f"numbered from {self.first_position}")
        if self.splits_special_tokens:
            parts.append("split within special tokens")
        return ", ".join(parts)

    def shape_of(self, spec: InputSpec, role: str) -> Shape:
        if role == LENGTH:
            return (1,) if spec.shape else ()
        return (self.padding.length,) if self.padding else ANY_LENGTH

    def encode(self, *columns: Sequence[str]) -> Tokens:
        """Encode a column of texts, or two that make pairs."""
        splitter, joiner = _built(self.definition, self.splits_special_tokens)
        room, tokens = self.limit - joiner.num_special_tokens_to_add(len(columns) == 2), Tokens()
        rows: list[Mapping[str, Sequence[int]]] = []
        for at, texts in enumerate(zip(*columns, strict=True)):
            parts = cut_to(room, texts, self.cuts_left, splitter.encode)
            if any(part.is_cut for part in parts):
                tokens.cut.append(at)
            for place, part in enumerate(parts):
                if texts[place].isspace() or not len(part.encoding):
                    tokens.empty.append((at, place))
                elif words := self._unknown_words(*part):
                    tokens.unknown[at, place] = words
            found = joiner.process(*(part.encoding for part in parts))
            positions = range(self.first_position, self.first_position + len(found))
            rows.append({IDS: found.ids, TYPES: found.type_ids, MASK: [1] * len(found), POSITIONS: positions})
        tokens.tensors = {spec.name: self._tensor(rows, spec, role) for spec, role in self.inputs}
        return tokens

    def _unknown_words(self, text: str, found: Any, is_cut: bool) -> str | None:
        """Say so if most words are unknown. A tokenizer with no token for them leaves them out, or spells bytes."""
        if self.unknown_id is not None and self.unknown_id not in found.ids:
            return None
        if self.unknown_id is None and not any(map(str.isalnum, text)):
            return None
        spans = [(token, *span) for token, span in zip(found.ids, found.offsets, strict=True) if span[1]]
        first, last = (spans[0][1], spans[-1][2]) if is_cut and spans else (0, len(text))
        # SentencePiece's mark of a word's start is known, and lies on the unknown character after it.
        lost = {start for token, start, _ in spans if token == self.unknown_id}
        known = ((start - first, end - first) for _, start, end in spans if start not in lost)
        return unknown_words(text[first:last], known)

    def _tensor(self, rows: Sequence[Mapping[str, Sequence[int]]], spec: InputSpec, role: str) -> Array:
        if role == LENGTH:
            return np.array([len(row[IDS]) for row in rows], spec.dtype).reshape(
                -1, *self.shape_of(spec, role)
            )
        if (padding := self.padding) is None:
            return np.fromiter((np.array(row[role], spec.dtype) for row in rows), object, len(rows))
        padded = np.full((len(rows), padding.length), padding.id if role == IDS else 0, spec.dtype)
        if role == POSITIONS:
            padded[:] = self.first_position - 1 if self.first_position else np.arange(padding.length)
        for line, row in zip(padded, rows, strict=True):
            start = padding.length - len(row[role]) if padding.on_left else 0
            line[start : start + len(row[role])] = row[role]
        return padded


def make_token_encoder(specs: Sequence[InputSpec], settings: Settings) -> TokenEncoder:
    """Make the encoder for those of a model's inputs that have a role."""
    file = settings.model_folder if settings.own_tokenizer else files.tokenizer_file(settings)
    if file is None or (definition := files.definition_of(settings)) is None:
        raise UsageError(
            f"The model takes tokens, and no {files.TOKENIZER} lies beside it. Put the one from its training "
            "there, or name it with --tokenizer. In transformers, tokenizer.save_pretrained writes it."
        )
    roles, configured = token_roles(specs), files.configuration(settings)
    inputs = tuple((spec, roles[spec.name]) for spec in specs if spec.name in roles)
    tokenizer = _parsed(definition, file)
    _check_members(tokenizer, file, settings)
    _check_vocabulary(tokenizer, file, inputs, configured)
    length = fixed_length(specs)
    encoder = TokenEncoder(
        definition,
        bool(configured.get("split_special_tokens")),
        inputs,
        _limit(tokenizer, length, configured, settings),
        bool(settings.max_tokens),
        conventions.cuts_left(tokenizer.truncation, configured),
        _padding(tokenizer, length, specs, configured, settings) if length else None,
        _unknown_id(tokenizer, definition),
        conventions.first_position(configured),
    )
    if settings.policy and (calibrated := settings.policy.token_layout) not in (None, encoder.layout):
        raise UsageError(
            f"The policy was calibrated on texts that were {calibrated}, and now they would be {encoder.layout}, so "
            "its guarantee does not hold. Restore config.json and tokenizer_config.json, or run "
            "`mcdcli calibrate` again."
        )
    return encoder


def _padding(
    tokenizer: Any, length: int, specs: Sequence[InputSpec], configured: dict[str, Any], settings: Settings
) -> Padding:
    """Refuse padding that may change the answer, unless a policy was calibrated with it."""
    id, on_left = (
        conventions.pad_id(tokenizer, configured),
        conventions.pads_left(tokenizer.padding, configured),
    )
    # A decoder that knows no padding answers at its last position, whatever its tokenizer has put there.
    knows_none = "transformers_version" in configured and "pad_token_id" not in configured
    if knows_none and not (on_left or settings.policy):
        id = None
    if unconfirmed_length(specs, settings):
        raise UsageError(
            f"The model takes exactly {length} tokens and no attention mask, so padding may change its answers. If "
            f"it was trained on texts that were padded to {length}, or finds the padding itself, add --shape {length}. "
            "Otherwise export it again, with a mask or for any length."
        )
    if id is None and "model_type" in configured and not settings.policy:
        raise UsageError(
            f"Texts must be padded to {length} tokens, and the model has no token for that. Add the pad_token_id of "
            "its training to config.json; or, if it had none, export it for any length."
        )
    return Padding(length, id or 0, on_left)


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
    most = min(filter(None, (length, conventions.declared_limit(configured))), default=None)
    if settings.max_tokens and most and settings.max_tokens > most:
        raise UsageError(
            f"--max-tokens is {settings.max_tokens}, but the model takes at most {most}; lower it."
        )
    # transformers ignores the limit that training left in a tokenizer.json. Without its files, nothing else tells.
    own = None if configured else (tokenizer.truncation or {}).get("max_length")
    limit = settings.max_tokens or min(filter(None, (most, own)), default=conventions.USUAL_LIMIT)
    is_pair = len(settings.text_columns) == 2
    if limit - is_pair <= (added := tokenizer.num_special_tokens_to_add(is_pair)):
        raise UsageError(
            f"The tokenizer adds {added} tokens of its own, so {limit} hold no {'pair' if is_pair else 'text'}; "
            "raise --max-tokens."
        )
    return int(limit)


@lru_cache(maxsize=4)
def _built(definition: str, splits_special_tokens: bool) -> tuple[Any, Any]:
    """Return a tokenizer that only splits a text, and the processor that adds the special tokens and joins a pair."""
    tokenizer = Tokenizer.from_str(definition)
    joiner = tokenizer.post_processor or processors.TemplateProcessing("$A", "$A $B:1")
    tokenizer.post_processor = processors.Sequence([])
    tokenizer.encode_special_tokens = splits_special_tokens
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if getattr(tokenizer.model, "dropout", None):  # for training: it splits a text another way each time
        tokenizer.model.dropout = None
    return tokenizer, joiner
