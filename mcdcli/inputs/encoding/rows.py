"""From the cells of some rows to a tensor for each of the model's inputs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mcdcli.inputs.encoding.batch import EncodedBatch
from mcdcli.inputs.encoding.categories import GAP, UNKNOWN, Vocabulary, codes_by_feature
from mcdcli.inputs.encoding.codes import NO_CATEGORY, ignored_value, ignored_values
from mcdcli.inputs.encoding.numbers import NumberEncoder, Scaling, encoder_for_rows
from mcdcli.inputs.encoding.options import InputOptions
from mcdcli.inputs.encoding.shapes import channels_move
from mcdcli.inputs.findings import CUT, UNKNOWN_WORDS, add_finding
from mcdcli.inputs.tables.columns import listed
from mcdcli.inputs.tables.numbers import quoted
from mcdcli.inputs.text.words import unknown_to_graph
from mcdcli.settings import Settings
from mcdcli.types import STRING, Array, InputSpec, Shape

if TYPE_CHECKING:
    from mcdcli.inputs.text.tokens import TokenEncoder

_NAMED = 8  # columns in one row's note
_GAP_NOTES = {"nan": "missing", "mean": "mean put in for"}


@dataclass(frozen=True)
class ColumnInput:
    """One of the model's inputs, and the columns that it takes."""

    spec: InputSpec
    shape: Shape
    features: tuple[int, ...]  # for each of an item's values, its column's place among the features
    encoder: NumberEncoder | None  # None for strings

    def taken_from(self, values: Array) -> Array:
        """Pick (N, *shape) out of the (N, F) values of all features."""
        if not (self._is_in_order and len(self.features) == values.shape[1]):
            values = values[:, self.features]
        return values.reshape(len(values), *self.shape)

    def decode_into(self, cells: Array, x: Array) -> None:
        """Write the cells that the tensor `x` was made from into the (N, F) cells of all features."""
        if self.encoder:
            cells[:, self.features] = self.encoder.decode(x).reshape(len(x), len(self.features))

    @cached_property
    def _is_in_order(self) -> bool:
        return self.features == tuple(range(len(self.features)))


def numeric_input(
    spec: InputSpec,
    shape: Shape,
    features: Sequence[int],
    options: InputOptions,
    scaling: Scaling,
    settings: Settings,
) -> ColumnInput:
    """Make an input of numbers. `features` and `scaling` are in the order of the row."""
    if not channels_move(spec, shape, options):
        return ColumnInput(
            spec, shape, tuple(features), encoder_for_rows(spec, shape, options, scaling, settings)
        )
    in_row = encoder_for_rows(spec, (*shape[1:], shape[0]), options, scaling, settings)
    mean, scale = (None if each is None else np.moveaxis(each, -1, 0) for each in (in_row.mean, in_row.scale))
    moved = np.reshape(features, (-1, shape[0])).T.ravel().tolist()
    return ColumnInput(spec, shape, tuple(moved), replace(in_row, item_shape=shape, mean=mean, scale=scale))


@dataclass(frozen=True)
class RowEncoder:
    """Encodes rows. A table hands over the features as numbers, but those with a vocabulary as text."""

    features: tuple[str, ...]
    inputs: tuple[ColumnInput, ...]  # all but those that take the text column
    vocabularies: dict[int, Vocabulary]  # by feature; one that knows nothing passes any text on
    missing: str
    means: Array  # (F,) for --missing mean; NaN where there is none
    text_columns: tuple[str, ...] = ()  # one, or a pair
    text_input: InputSpec | None = None  # takes the text as it is
    tokens: "TokenEncoder | None" = None

    @property
    def numeric(self) -> list[int]:
        """List the places of the features that are read as numbers."""
        return [at for at in range(len(self.features)) if at not in self.vocabularies]

    @property
    def text_count(self) -> int:
        """Count the columns that `encode` takes as text."""
        return len(self.vocabularies) + len(self.text_columns)

    @property
    def columns(self) -> tuple[str, ...]:
        """Name what `encode` takes, in its order. The texts' columns may be called anything."""
        names = tuple(self.features[at] for at in (*self.numeric, *self.vocabularies))
        return (*names, *("", "\0")[: len(self.text_columns)])

    def encode(self, numbers: Array, texts: Sequence[pa.Array]) -> EncodedBatch:
        """Encode (N, numeric features) numbers, and (N,) strings for each vocabulary and then for each text."""
        batch = EncodedBatch(cells=numbers)
        words = dict(zip(self.vocabularies, texts, strict=False))
        codes = {at: self.vocabularies[at].codes(column) for at, column in words.items()}
        batch.codes = codes_by_feature(codes, len(self.features))
        values, gaps = numbers, None
        if codes or self.missing != "refer":
            batch.cells = np.full((len(numbers), len(self.features)), np.nan)
            batch.cells[:, self.numeric] = numbers
            values, gaps = self._filled(batch.cells, codes, words, batch)
        for each in self.inputs:
            if each.encoder:
                self._add_numbers(each, each.encoder, values, gaps, batch)
            else:
                self._add_strings(each, codes, words, batch)
        if self.text_columns:
            self._add_texts([each.to_pylist() for each in texts[len(self.vocabularies) :]], batch)
        if not numbers.shape[1]:
            batch.cells = None
        return batch

    def _filled(
        self, cells: Array, codes: dict[int, Array], words: dict[int, pa.Array], batch: EncodedBatch
    ) -> tuple[Array, Array]:
        """Put codes and means into (N, F) cells. Also flag where NaN is meant for the model."""
        values, gaps = cells.copy(), np.isnan(cells)
        strings = {at for each in self.inputs if each.encoder is None for at in each.features}
        for at, own in codes.items():
            gaps[:, at] = own == GAP
            gap = self.vocabularies[at].gap
            values[:, at] = np.where(own >= 0, own, np.nan if gap is None else gap)
            if at not in strings:
                for row in np.flatnonzero(own == UNKNOWN).tolist():
                    cell = quoted(words[at][row].as_py())
                    batch.refuse(row, f"{cell} in column {self.features[at]} is not in --categories")
        if self.missing == "mean":
            values = np.where(gaps, self.means, values)
        absent = defaultdict(list)
        for row, at in np.argwhere(gaps).tolist():
            name = self.features[at]
            if self.missing == "refer":
                cell = words[at][row].as_py().strip() if at in words else ""
                batch.refuse(row, f"{quoted(cell) if cell else 'empty cell'} in column {name}")
            elif self.missing == "mean" and (at in strings or np.isnan(values[row, at])):
                batch.refuse(row, f"no value in column {name}, and the scaler has no mean for it")
            else:
                absent[row].append(name)
        for row, names in absent.items():
            batch.note(row, f"{_GAP_NOTES[self.missing]} {listed(names, _NAMED)}")
        return values, gaps & np.isnan(values)

    def _add_numbers(
        self,
        input: ColumnInput,
        encoder: NumberEncoder,
        values: Array,
        gaps: Array | None,
        batch: EncodedBatch,
    ) -> None:
        x, invalid = encoder.encode(
            input.taken_from(values), None if gaps is None else input.taken_from(gaps)
        )
        batch.tensors[input.spec.name] = x
        for row, (place, words) in invalid.items():
            value = values[row, at := input.features[place]]
            cell = "a gap" if np.isnan(value) else f"{value:g}"
            batch.refuse(row, f"{cell} in column {self.features[at]} {words}")
        for row, place in ignored_values(input.spec, x, self.missing).items():
            at = input.features[place]
            add_finding(batch.findings, row, ignored_value(self.features[at], values[row, at]))

    def _add_strings(
        self, input: ColumnInput, codes: dict[int, Array], words: dict[int, pa.Array], batch: EncodedBatch
    ) -> None:
        spec = input.spec
        columns = [self._strings(at, spec, codes[at], words[at], batch) for at in input.features]
        batch.tensors[spec.name] = np.stack(columns, axis=1).reshape(len(columns[0]), *input.shape)
        if not spec.lexicons:
            return
        for place, at in enumerate(input.features):
            for row, complaint in unknown_to_graph(columns[place].tolist(), spec, place).items():
                batch.refer_as_partial(row, UNKNOWN_WORDS, f"{complaint} in {self.features[at]}")

    def _strings(
        self, at: int, spec: InputSpec, codes: Array, column: pa.Array, batch: EncodedBatch
    ) -> Array:
        """Return one feature's (N,) strings, as the graph spells them."""
        vocabulary, name = self.vocabularies[at], self.features[at]
        gap = "" if vocabulary.gap is None else vocabulary.known[vocabulary.gap]
        strings = np.array([*vocabulary.known, gap, ""], STRING)[codes]  # GAP and UNKNOWN count from the end
        unknown = (codes == UNKNOWN) | ((codes == GAP) & (vocabulary.gap is None))
        for row in np.flatnonzero(unknown).tolist():
            strings[row] = cell = column[row].as_py() if codes[row] == UNKNOWN else ""
            if vocabulary.known and spec.refuses_unknown:
                batch.refuse(row, f"{quoted(cell) if cell else 'a gap'} in column {name} {NO_CATEGORY}")
            elif vocabulary.known:
                add_finding(batch.findings, row, ignored_value(name, quoted(cell) if cell else np.nan))
        return strings

    def _add_texts(self, columns: Sequence[list[str]], batch: EncodedBatch) -> None:
        names, is_pair = self.text_columns, len(columns) == 2
        if self.tokens:
            tokens = self.tokens.encode(*columns)
            batch.tensors |= tokens.tensors
            empty, unknown = tokens.empty, tokens.unknown
            words = f"the {'pair' if is_pair else 'text'} was cut to {self.tokens.limit} tokens"
            for row in tokens.cut:
                if self.tokens.limit_is_named:
                    batch.note(row, words)
                else:
                    batch.refer_as_partial(row, CUT, words)
        else:
            assert self.text_input is not None
            (texts,) = columns
            empty = [(row, 0) for row, text in enumerate(texts) if not text.strip()]
            unknown = {(row, 0): words for row, words in unknown_to_graph(texts, self.text_input).items()}
            shape = (1,) * len(self.text_input.shape or ())
            batch.tensors[self.text_input.name] = np.array(texts, STRING).reshape(len(texts), *shape)
        for (row, place), words in unknown.items():
            batch.refer_as_partial(row, UNKNOWN_WORDS, f"{words} in {names[place]}" if is_pair else words)
        for row, place in empty:
            batch.refuse(row, f"no text in column {names[place]}")
