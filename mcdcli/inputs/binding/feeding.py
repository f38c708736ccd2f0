"""From the cells of some rows to a tensor for each input."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mcdcli.inputs.encoders.categories import GAP, UNKNOWN, Vocabulary
from mcdcli.inputs.encoders.codes import (
    NO_CATEGORY,
    STRANGE,
    UNFILLED,
    doubt_words,
    doubted_values,
    refused_values,
)
from mcdcli.inputs.encoders.rows import RowEncoder
from mcdcli.inputs.findings import CUT, UNKNOWN_WORDS, foremost, partly_seen
from mcdcli.inputs.tables.columns import listed
from mcdcli.inputs.tables.numbers import quoted
from mcdcli.inputs.text.words import unknown_to_graph
from mcdcli.records import STRING, Array, Fault, Finding, InputSpec, Items, Shape, Tensors

if TYPE_CHECKING:
    from mcdcli.inputs.text.tokens import TokenEncoder

_NAMED = 8  # columns in one row's note
_GAP_NOTES = {"nan": "missing", "mean": "mean put in for"}


@dataclass(frozen=True)
class Feed:
    """One input, and its columns by their places among the features."""

    spec: InputSpec
    shape: Shape
    features: tuple[int, ...]
    encoder: RowEncoder | None  # None for strings


@dataclass
class Fed:
    """N rows. Dictionary keys are rows."""

    tensors: dict[str, Array] = field(default_factory=dict)
    cells: Array | None = None  # see `Items.cells`
    problems: dict[int, str] = field(default_factory=dict)
    notes: dict[int, str] = field(default_factory=dict)
    doubts: dict[int, Finding] = field(default_factory=dict)

    def note(self, row: int, words: str) -> None:
        self.notes[row] = "; ".join(filter(None, (self.notes.get(row), words)))

    def doubt(self, row: int, column: str, words: str) -> None:
        """The model answers, but has nothing to go by."""
        self._refer(row, Finding("range", words, [column]))

    def partly_seen(self, row: int, subject: str, words: str) -> None:
        self.note(row, words)
        self._refer(row, partly_seen(subject))

    def _refer(self, row: int, finding: Finding) -> None:
        self.doubts[row] = foremost(self.doubts.get(row), finding) or finding

    def items(self, ids: pa.Array, inputs: Sequence[str], faults: dict[int, Fault]) -> Items:
        """With the `inputs` in this order, and without the tensors of the rows at fault."""
        x, cells = Tensors({name: self.tensors[name] for name in inputs}), self.cells
        read = Items(ids, x, faults).read if faults else np.ones(len(ids), bool)
        if faults:
            x, cells = x[read], None if cells is None else cells[read]
        among_read = np.cumsum(read) - 1
        notes = {row: words for row, words in self.notes.items() if read[row]}
        doubts = {int(among_read[row]): each for row, each in self.doubts.items() if read[row]}
        return Items(ids, x, faults, notes, cells=cells, doubts=doubts)


@dataclass(frozen=True)
class Feeding:
    """A table hands over the features as numbers, but for those with a vocabulary; and then the text."""

    features: tuple[str, ...]
    feeds: tuple[Feed, ...]
    vocabularies: dict[int, Vocabulary]  # by feature; one that knows nothing passes any text on
    missing: str
    means: Array | None  # (F,) for --missing mean; NaN where there is none
    text_column: str | None = None
    text_input: InputSpec | None = None  # takes the text as it is
    tokens: "TokenEncoder | None" = None

    @property
    def numeric(self) -> list[int]:
        return [at for at in range(len(self.features)) if at not in self.vocabularies]

    @property
    def text_count(self) -> int:
        return len(self.vocabularies) + bool(self.text_column)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of what `encode` takes, in its order. The text's column may be called anything."""
        names = tuple(self.features[at] for at in (*self.numeric, *self.vocabularies))
        return (*names, "") if self.text_column else names

    def encode(self, numbers: Array, texts: Sequence[pa.Array]) -> Fed:
        """(N, numeric features), and (N,) for each vocabulary and then for the text."""
        fed = Fed(cells=numbers)
        words = dict(zip(self.vocabularies, texts, strict=False))
        codes = {at: self.vocabularies[at].codes(column) for at, column in words.items()}
        values, gaps = numbers, None
        if codes or self.missing != "refer":
            fed.cells = np.full((len(numbers), len(self.features)), np.nan)
            fed.cells[:, self.numeric] = numbers
            values, gaps = self._filled(fed.cells, codes, words, fed)
        for feed in self.feeds:
            if feed.encoder is None:
                strings = [self._strings(at, feed.spec, codes[at], words[at], fed) for at in feed.features]
                fed.tensors[feed.spec.name] = np.stack(strings, axis=1).reshape(len(values), *feed.shape)
                for place, texts_there in enumerate(strings if feed.spec.lexicons else ()):
                    for row, said in unknown_to_graph(texts_there.tolist(), feed.spec, place).items():
                        fed.partly_seen(
                            row, UNKNOWN_WORDS, f"{said} in {self.features[feed.features[place]]}"
                        )
            else:
                fed.tensors[feed.spec.name] = self._numbers(feed, feed.encoder, values, gaps, fed)
        if self.text_column:
            self._add_text(self.text_column, texts[-1].to_pylist(), fed)
        fed.cells = fed.cells if numbers.shape[1] else None
        return fed

    def _filled(
        self, cells: Array, codes: dict[int, Array], words: dict[int, pa.Array], fed: Fed
    ) -> tuple[Array, Array]:
        """(N, F) with codes and means in their places; and (N, F) where NaN is meant for the model."""
        values, gaps = cells.copy(), np.isnan(cells)
        strings = {at for feed in self.feeds if feed.encoder is None for at in feed.features}
        for at, own in codes.items():
            gaps[:, at] = own == GAP
            gap = self.vocabularies[at].gap
            values[:, at] = np.where(own >= 0, own, np.nan if gap is None else gap)
            for row in () if at in strings else np.flatnonzero(own == UNKNOWN).tolist():
                cell = quoted(words[at][row].as_py())
                fed.problems.setdefault(row, f"{cell} in column {self.features[at]} is not in --categories")
        if self.missing == "mean" and self.means is not None:
            values = np.where(gaps, self.means, values)
        absent = defaultdict(list)
        for row, at in np.argwhere(gaps).tolist():
            absent[row].append(name := self.features[at])
            if self.missing == "refer":
                cell = words[at][row].as_py().strip() if at in words else ""
                fed.problems.setdefault(row, f"{quoted(cell) if cell else 'empty cell'} in column {name}")
            elif self.missing == "mean" and (at in strings or np.isnan(values[row, at])):
                fed.problems.setdefault(row, f"no value in column {name}, and the scaler has no mean for it")
        for row, names in absent.items() if self.missing != "refer" else ():
            fed.note(row, f"{_GAP_NOTES[self.missing]} {listed(names, _NAMED)}")
        return values, gaps & np.isnan(values)

    def _numbers(self, feed: Feed, encoder: RowEncoder, values: Array, gaps: Array | None, fed: Fed) -> Array:
        if len(self.feeds) > 1 or feed.features != tuple(range(len(self.features))):
            values, gaps = values[:, feed.features], None if gaps is None else gaps[:, feed.features]
        x, misfits = encoder.encode(values, gaps)
        for row, at in misfits.items():
            self._refuse(row, feed.features[at], values[row, at], encoder.demand, fed)
        if gaps is None and not (feed.spec.lookups or feed.spec.categories):
            return x
        columns = encoder.columns
        for row, (place, words) in refused_values(feed.spec, x).items():
            self._refuse(row, feed.features[columns[place]], values[row, columns[place]], words, fed)
        for row, place in doubted_values(feed.spec, x, self.missing).items():
            name = self.features[feed.features[columns[place]]]
            fed.doubt(row, name, doubt_words(name, values[row, columns[place]]))
        return x

    def _refuse(self, row: int, feature: int, value: float, words: str, fed: Fed) -> None:
        cell = "a gap" if np.isnan(value) else f"{value:g}"
        fed.problems.setdefault(row, f"{cell} in column {self.features[feature]} {words}")

    def _strings(self, at: int, spec: InputSpec, codes: Array, column: pa.Array, fed: Fed) -> Array:
        """(N,) as the graph spells them."""
        vocabulary, name = self.vocabularies[at], self.features[at]
        gap = "" if vocabulary.gap is None else vocabulary.known[vocabulary.gap]
        strings = np.array([*vocabulary.known, gap, ""], STRING)[codes]  # GAP and UNKNOWN count from the end
        strange = np.flatnonzero((codes == UNKNOWN) | ((codes == GAP) & (vocabulary.gap is None))).tolist()
        for row in strange:
            strings[row] = cell = column[row].as_py() if codes[row] == UNKNOWN else ""
            if vocabulary.known and spec.refuses_unknown:
                words = f"{quoted(cell) if cell else 'a gap'} in column {name} {NO_CATEGORY}"
                fed.problems.setdefault(row, words)
            elif vocabulary.known and cell:
                fed.doubt(row, name, f"{name} is {quoted(cell)}, {STRANGE}")
            elif vocabulary.known:
                fed.doubt(row, name, f"{UNFILLED} {name}")
        return strings

    def _add_text(self, column: str, texts: list[str], fed: Fed) -> None:
        empty = [row for row, text in enumerate(texts) if not text.strip()]
        unknown = {}
        if self.text_input:
            unknown = unknown_to_graph(texts, self.text_input)
            shape = (1,) * len(self.text_input.shape or ())
            fed.tensors[self.text_input.name] = np.array(texts, STRING).reshape(len(texts), *shape)
        if self.tokens:
            tokens = self.tokens.encode(texts)
            fed.tensors |= tokens.tensors
            empty, unknown = tokens.empty, tokens.unknown
            words = f"the text was cut to {self.tokens.limit} tokens"
            for row in tokens.cut:
                if self.tokens.limit_is_named:
                    fed.note(row, words)
                else:
                    fed.partly_seen(row, CUT, words)
        for row, words in unknown.items():
            fed.partly_seen(row, UNKNOWN_WORDS, words)
        for row in empty:
            fed.problems.setdefault(row, f"no text in column {column}")
