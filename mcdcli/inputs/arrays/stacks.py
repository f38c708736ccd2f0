"""Files that hold many items, along the first axis."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mcdcli.arrow import text_array
from mcdcli.errors import McdcliError, UnreadableError, UsageError
from mcdcli.inputs.arrays.binding import Binding, Feed, MisfitError, array_called, described
from mcdcli.inputs.arrays.columns import as_texts, decoded, naming
from mcdcli.inputs.arrays.items import ItemMaker, Words, make_item_maker, order_remarks, refuse_idle_flags
from mcdcli.inputs.arrays.stored import ArrayFile, Stored
from mcdcli.inputs.digests import array_digests
from mcdcli.inputs.encoders.arrays import NO_LEVEL, UNSCALED
from mcdcli.inputs.encoders.pixels import spelled
from mcdcli.inputs.ids import id_of
from mcdcli.inputs.source import Kind, Opening, Source
from mcdcli.records import Array, Fault, InputFile, InputSpec, Items
from mcdcli.settings.declarations import FOLDERS
from mcdcli.settings.options import flag_of

_BLOCK_VALUES = 1 << 21
_FIRST_VALUES = 1 << 18  # are looked at before anything is scored


def are_stacks(opening: Opening) -> bool:
    """Whether named files hold many items each, or one. The first file that leaves no doubt tells."""
    binding, some_fit = Binding.of(opening), False
    for path in map(str, opening.inputs):
        with suppress(UnreadableError), closing(ArrayFile(path)) as file:
            one, many = (_feeds_or_none(binding, file.arrays, stacked) for stacked in (False, True))
            if bool(one) != bool(many):
                return bool(many)
            if one and many:
                some_fit, array = True, many[0].array
                ids = array_called(opening.settings.id_column or "id", file.arrays)
                if array != one[0].array or (ids and ids.shape):
                    return True
                if array.shape[0] != 1:
                    return _has_axis_of_items(path, array, binding.specs[0], len(opening.inputs))
    # Several batches of one are better known by their paths. What fits neither way is refused as a stack.
    return len(opening.inputs) == 1 or not some_fit


def _has_axis_of_items(path: str, array: Stored, spec: InputSpec, files: int) -> bool:
    """For an array that the model's open sizes would admit either way."""
    if spec.shape is not None:
        return len(array.shape) != len(spec.shape)
    if files > 1 and len(array.shape) > 1 and (spec.width is None or len(array.shape) == 2):
        raise UsageError(
            f"The model does not say what it takes, so {path} ({spelled(array.shape)}) may be one item or many. "
            "Give one item's shape with --shape."
        )
    return len(array.shape) > 1


def _feeds_or_none(binding: Binding, arrays: Sequence[Stored], stacked: bool) -> list[Feed] | None:
    try:
        return binding.feeds(arrays, stacked)
    except MisfitError:
        return None


@dataclass(frozen=True)
class _Reading:
    """What to take from one file."""

    feeds: list[Feed]
    kept: dict[str, Stored]
    ids: Stored | None
    file: str  # empty where the run has one

    @property
    def arrays(self) -> list[Stored]:
        return [*(feed.array for feed in self.feeds), *self.kept.values(), *filter(None, [self.ids])]

    @property
    def count(self) -> int:
        return self.feeds[0].array.shape[0]


@dataclass(frozen=True)
class StackShard:
    blocks: Sequence[Array]  # (B, ...) for each of `reading.arrays`
    first_number: int
    reading: _Reading
    maker: ItemMaker
    files: Sequence[InputFile] = ()

    def __len__(self) -> int:
        return len(self.blocks[0])

    def load(self) -> Items:
        reading = self.reading
        inputs = [
            feed.fit.applied(decoded(each)) for feed, each in zip(reading.feeds, self.blocks, strict=False)
        ]
        columns = list(map(as_texts, self.blocks[len(inputs) :]))
        place = (reading.file and reading.file + ", ") + "item "
        digests = array_digests(inputs)
        ids, faults = columns[-1] if reading.ids else self._numbers(), {}
        for row in (at for at, id in enumerate(ids.to_pylist()) if not id.strip()):
            detail = f"{place}{self.first_number + row}: {reading.ids} has no id for it"
            faults[row] = Fault("invalid", detail, content=b"".join(each[row].tobytes() for each in inputs))
        inputs = [np.delete(each, list(faults), axis=0) if faults else each for each in inputs]
        words = Words(tuple(str(feed.array) for feed in reading.feeds), place, self.first_number)
        items = self.maker.items(ids, inputs, faults, words)
        return replace(items, kept=dict(zip(reading.kept, columns, strict=False)), digests=digests)

    def _numbers(self) -> pa.Array:
        before = self.reading.file and self.reading.file + ":"
        return text_array(f"{before}{self.first_number + row}" for row in range(len(self)))


class StackSource(Source):
    def __init__(self, kind: Kind, opening: Opening) -> None:
        self.kind, self._opening, settings = kind, opening, opening.settings
        refuse_idle_flags(settings)
        for name in ("include", "exclude", "id_root"):
            if settings.origin(name) == "flag":
                raise UsageError(
                    f"{flag_of(name)} is for files of one item each, and these hold many; remove it."
                )
        if settings.case == FOLDERS:
            raise UsageError("--case folders is for files of one item each; name an array of the .npz file.")
        self._paths, binding = list(map(str, opening.inputs)), Binding.of(opening)
        self._readings: list[_Reading] = []
        for path in self._paths:  # every file is checked before any is scored
            with naming(path), closing(ArrayFile(path)) as file:
                self._readings.append(reading := self._reading_of(path, file.arrays, binding))
                if not self.shapes:
                    self.shapes = tuple(feed.fit.shape for feed in reading.feeds)
                    binding, self._maker = binding.shaped(self.shapes), make_item_maker(opening, self.shapes)
                self._refuse_wrong_scale(path, file, reading)
        self.count, self.resolved = sum(each.count for each in self._readings), self._maker.resolved
        self.has_ids = all(each.ids for each in self._readings)
        if not self.count and not opening.allow_empty:
            raise McdcliError(f"{self._paths[0]} holds no items; check how it was saved.")

    def shards(self, size: int) -> Iterator[StackShard]:
        size = max(1, min(size, _BLOCK_VALUES // sum(map(math.prod, self.shapes))))
        for path, reading in zip(self._paths, self._readings, strict=True):
            with naming(path), closing(ArrayFile(path)) as file:
                if not set(reading.arrays) <= set(file.arrays):
                    raise McdcliError(f"{path} changed while the run read other files; run again.")
                streams = [file.blocks(each, size) for each in reading.arrays]
                for at, blocks in enumerate(zip(*streams, strict=True)):
                    yield StackShard(blocks, at * size + 1, reading, self._maker)

    def remarks(self) -> list[str]:
        """Says what was chosen, wherever no name or shape left it beyond doubt."""
        feed, spec = self._readings[0].feeds[0], self._opening.specs[0]
        is_named = feed.array.name in ("", spec.name) or self._opening.settings.input or len(self.shapes) > 1
        read = f"{self._paths[0]}: {feed.array} was read as items shaped {spelled(feed.fit.shape)}."
        return [read] * (not is_named or spec.shape is None) + order_remarks(self._opening.settings)

    def _reading_of(self, path: str, arrays: list[Stored], binding: Binding) -> _Reading:
        settings = self._opening.settings
        try:
            feeds = binding.feeds(arrays, stacked=True)
        except MisfitError as error:
            raise UsageError(f"{path}: {error}.") from error
        if settings.origin("input") == "flag" and not arrays[0].name:
            raise UsageError(f"--input names an array of an .npz file, and {path} is none; remove it.")

        def column(name: str, flag: str) -> Stored:
            found, count = array_called(name, arrays), feeds[0].array.shape[0]
            if found is None or found.shape[:1] != (count,) or len(found.shape) > 2 or 0 in found.shape[1:]:
                raise UsageError(
                    f"{flag} needs an array called {name}, with a value for each of the {count:,} items, but "
                    f"{path} holds {described(arrays)}. Save them together with numpy.savez."
                )
            found.check()
            return found

        # A policy's id column is that of the table which it was calibrated on.
        id_name = settings.id_column if settings.origin("id_column") == "flag" else None
        known = (name for name in (settings.id_column, "id") if name and array_called(name, arrays))
        id_name = id_name or next(known, None)
        return _Reading(
            feeds,
            {name: column(name, self._opening.wanted_by(name)) for name in self._opening.kept_columns},
            column(id_name, "--id-column") if id_name else None,
            id_of(path) if len(self._paths) > 1 else "",
        )

    def _refuse_wrong_scale(self, path: str, file: ArrayFile, reading: _Reading) -> None:
        """One error with the remedy is worth more than a row of it for every item."""
        for feed, encoder in zip(reading.feeds, self._maker.encoders.values(), strict=True):
            if not reading.count or not (encoder.wary or encoder.levels):
                continue
            with closing(
                file.blocks(feed.array, max(2, _FIRST_VALUES // math.prod(feed.fit.shape)))
            ) as blocks:
                x, problems, _ = encoder.encode(feed.fit.applied(next(blocks)))
            if UNSCALED in problems.values():
                raise UsageError(f"{path}: {feed.array} {UNSCALED}.")
            if sum(each.endswith(NO_LEVEL) for each in problems.values()) == len(x):
                raise UsageError(f"{path}: the first item of {feed.array} {problems[0]}.")
