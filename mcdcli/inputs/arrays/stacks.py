"""Array files that hold many items, along the first axis."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from mcdcli.errors import McdcliError, UnreadableError, UsageError
from mcdcli.inputs.arrays.columns import as_texts, faults_as_errors
from mcdcli.inputs.arrays.reader import ArrayFile, ArrayHeader
from mcdcli.inputs.arrays.selection import ArrayInput, ArraySelector, MisfitError, array_called, described
from mcdcli.inputs.digests import array_digests
from mcdcli.inputs.encoding.arrays import (
    UNSCALED,
    ArrayEncoder,
    encode_numbers,
    make_array_encoder,
    order_remarks,
)
from mcdcli.inputs.encoding.batch import numbered_ids
from mcdcli.inputs.encoding.numbers import NO_LEVEL
from mcdcli.inputs.encoding.pixels import spelled
from mcdcli.inputs.folders import id_of
from mcdcli.inputs.source import InMemory, Kind, Opening, Source
from mcdcli.settings.applicability import InputForm, check_input
from mcdcli.settings.declarations import FOLDERS
from mcdcli.types import Array, InputFile, InputSpec, Items

_BLOCK_VALUES = 1 << 21
_FIRST_VALUES = 1 << 18  # are looked at before anything is scored


def are_stacks(opening: Opening) -> bool:
    """Tell whether named files hold many items each, or one. The first unambiguous file decides."""
    if isinstance(opening.inputs[0], InMemory):
        return True
    selector, some_fit = ArraySelector.of(opening), False
    for path in map(str, opening.inputs):
        with suppress(UnreadableError), closing(ArrayFile(path)) as file:
            one, many = (_selected_or_none(selector, file.arrays, stacked) for stacked in (False, True))
            if bool(one) != bool(many):
                return bool(many)
            if one and many:
                some_fit, array = True, many[0].array
                ids = array_called(opening.settings.id_column or "id", file.arrays)
                if array != one[0].array or (ids and ids.shape):
                    return True
                if array.shape[0] != 1:
                    return _has_axis_of_items(path, array, selector.specs[0], len(opening.inputs))
    # Several batches of one are better known by their paths. What fits neither way is refused as a stack.
    return len(opening.inputs) == 1 or not some_fit


def _has_axis_of_items(path: str, array: ArrayHeader, spec: InputSpec, files: int) -> bool:
    """Decide for an array that the model's open sizes would admit either way."""
    if spec.shape is not None:
        return len(array.shape) != len(spec.shape)
    if files > 1 and len(array.shape) > 1 and (spec.width is None or len(array.shape) == 2):
        raise UsageError(
            f"The model does not say what it takes, so {path} ({spelled(array.shape)}) may be one item or many. "
            "Give one item's shape with --shape."
        )
    return len(array.shape) > 1


def _selected_or_none(
    selector: ArraySelector, arrays: Sequence[ArrayHeader], stacked: bool
) -> list[ArrayInput] | None:
    try:
        return selector.select(arrays, stacked)
    except MisfitError:
        return None


@dataclass(frozen=True)
class _Reading:
    """What to take from one file."""

    inputs: list[ArrayInput]
    kept: dict[str, ArrayHeader]
    ids: ArrayHeader | None
    file: str  # empty where the run has one

    @property
    def arrays(self) -> list[ArrayHeader]:
        return [*(each.array for each in self.inputs), *self.kept.values(), *filter(None, [self.ids])]

    @property
    def count(self) -> int:
        return self.inputs[0].array.shape[0]


@dataclass(frozen=True)
class StackShard:
    blocks: Sequence[Array]  # (B, ...) for each of `reading.arrays`
    first_number: int
    reading: _Reading
    encoder: ArrayEncoder
    files: Sequence[InputFile] = ()

    def __len__(self) -> int:
        return len(self.blocks[0])

    def load(self) -> Items:
        reading = self.reading
        blocks = [each.shaped(block) for each, block in zip(reading.inputs, self.blocks, strict=False)]
        columns = list(map(as_texts, self.blocks[len(blocks) :]))
        ids = columns[-1] if reading.ids else numbered_ids(self.first_number, len(self), reading.file)
        batch = self.encoder.encode(blocks, [str(each.array) for each in reading.inputs])
        for row, id in enumerate(ids.to_pylist()):
            if not id.strip():
                batch.problems[row] = f"{reading.ids} has no id for it"
        place = f"{reading.file}, item" if reading.file else "item"
        batch.problems = {
            row: f"{place} {self.first_number + row}: {each}" for row, each in batch.problems.items()
        }
        kept = dict(zip(reading.kept, columns, strict=False))
        return replace(self.encoder.items(ids, batch, blocks), kept=kept, digests=array_digests(blocks))


class StackSource(Source):
    def __init__(self, kind: Kind, opening: Opening) -> None:
        self.kind, self._opening, settings = kind, opening, opening.settings
        check_input(settings, InputForm.ARRAYS)
        check_input(settings, InputForm.ARRAY_STACKS)
        if settings.case == FOLDERS:
            raise UsageError("--case folders is for files of one item each; name an array of the .npz file.")
        self._paths, selector = list(map(str, opening.inputs)), ArraySelector.of(opening)
        self._readings: list[_Reading] = []
        for path, source in zip(
            self._paths, opening.inputs, strict=True
        ):  # all are checked before any is scored
            with faults_as_errors(path), closing(ArrayFile(source)) as file:
                self._readings.append(reading := self._reading_of(path, file.arrays, selector))
                if not self.shapes:
                    self.shapes = tuple(each.reshape.shape for each in reading.inputs)
                    selector = selector.with_shapes(self.shapes)
                    self._encoder = make_array_encoder(opening, self.shapes)
                self._refuse_wrong_scale(path, file, reading)
        self.count, self.resolved = sum(each.count for each in self._readings), self._encoder.resolved
        self.has_ids = all(each.ids for each in self._readings)
        if not self.count and not opening.allow_empty:
            raise McdcliError(f"{self._paths[0]} holds no items; check how it was saved.")

    def shards(self, size: int) -> Iterator[StackShard]:
        size = max(1, min(size, _BLOCK_VALUES // sum(map(math.prod, self.shapes))))
        for path, source, reading in zip(self._paths, self._opening.inputs, self._readings, strict=True):
            with faults_as_errors(path), closing(ArrayFile(source)) as file:
                if not set(reading.arrays) <= set(file.arrays):
                    raise McdcliError(f"{path} changed while the run read other files; run again.")
                streams = [file.blocks(each, size) for each in reading.arrays]
                for at, blocks in enumerate(zip(*streams, strict=True)):
                    yield StackShard(blocks, at * size + 1, reading, self._encoder)

    def remarks(self) -> list[str]:
        """Say which array was chosen, wherever no name or shape settled that."""
        first, spec, settings = self._readings[0].inputs[0], self._opening.specs[0], self._opening.settings
        is_named = first.array.name in ("", spec.name) or settings.input or len(self.shapes) > 1
        if is_named and spec.shape is not None:
            return order_remarks(settings)
        read = f"{self._paths[0]}: {first.array} was read as items shaped {spelled(first.reshape.shape)}."
        return [read, *order_remarks(settings)]

    def _reading_of(self, path: str, arrays: list[ArrayHeader], selector: ArraySelector) -> _Reading:
        settings = self._opening.settings
        try:
            inputs = selector.select(arrays, stacked=True)
        except MisfitError as error:
            raise UsageError(f"{path}: {error}.") from error
        if not arrays[0].name:
            check_input(settings, InputForm.UNNAMED_ARRAY, path)

        def column(name: str, flag: str) -> ArrayHeader:
            found, count = array_called(name, arrays), inputs[0].array.shape[0]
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
            inputs,
            {name: column(name, self._opening.wanted_by(name)) for name in self._opening.kept_columns},
            column(id_name, "--id-column") if id_name else None,
            id_of(path) if len(self._paths) > 1 else "",
        )

    def _refuse_wrong_scale(self, path: str, file: ArrayFile, reading: _Reading) -> None:
        """Refuse a file whose first items are on the wrong scale: one error beats a row of it for each."""
        for each, spec in zip(reading.inputs, self._opening.specs, strict=True):
            numbers = self._encoder.encoders.get(spec.name)
            if not (reading.count and numbers and (numbers.lacks_pixel_scale or numbers.levels)):
                continue
            size = max(2, _FIRST_VALUES // math.prod(numbers.item_shape))
            with closing(file.blocks(each.array, size)) as blocks:
                x, problems, _ = encode_numbers(numbers, each.shaped(next(blocks)))
            if UNSCALED in problems.values():
                raise UsageError(f"{path}: {each.array} {UNSCALED}.")
            if sum(problem.endswith(NO_LEVEL) for problem in problems.values()) == len(x):
                raise UsageError(f"{path}: the first item of {each.array} {problems[0]}.")
