"""Array files that hold one item each."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np

from mcdcli.arrow import text_array
from mcdcli.errors import McdcliError, UnreadableError, UsageError
from mcdcli.inputs.arrays.columns import as_texts
from mcdcli.inputs.arrays.reader import ArrayFile
from mcdcli.inputs.arrays.selection import ArraySelector, MisfitError, array_called, described
from mcdcli.inputs.encoding.arrays import (
    UNSCALED,
    ArrayEncoder,
    make_array_encoder,
    order_remarks,
)
from mcdcli.inputs.encoding.numbers import NO_LEVEL
from mcdcli.inputs.encoding.pixels import spelled
from mcdcli.inputs.source import FileKind, FileSource, Opening
from mcdcli.settings.applicability import InputForm, check_input
from mcdcli.types import Array, Fault, InputFile, Items, Shapes, Tensors

_FIRST_FILES = 20  # tell the run's shape; and if none of them suits the model, the run is refused


@dataclass(frozen=True)
class ArrayFileShard:
    files: Sequence[InputFile]
    selector: ArraySelector
    encoder: ArrayEncoder
    kept_columns: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.files)

    def load(self) -> Items:
        """Encode the files one by one, since what an item's values mean may depend on their type."""
        parts = [self.encoder.no_items()]
        faults, notes, cells = dict[int, Fault](), dict[int, str](), list[list[str]]()
        for at, file in enumerate(self.files):
            cells.append([""] * len(self.kept_columns))
            try:
                item = file.fault or self.item(file, cells[-1])
            except UnreadableError as error:
                item = Fault("unreadable", str(error), error.transient)
            except MisfitError as error:
                item = Fault("invalid", str(error))
            if isinstance(item, Fault) or item.faults:
                faults[at] = item if isinstance(item, Fault) else Fault("invalid", item.faults[0].detail)
                continue
            parts.append(item)
            if item.notes:
                notes[at] = item.notes[0]
        return Items(
            text_array(file.id for file in self.files),
            Tensors(
                {name: np.concatenate([each.x.named[name] for each in parts]) for name in parts[0].x.named}
            ),
            faults,
            notes,
            {name: text_array(row[at] for row in cells) for at, name in enumerate(self.kept_columns)},
            self.files,
            _joined([each.pictures for each in parts]),
            _joined([each.extremes for each in parts]),
            None if parts[0].greys is None else [grey for each in parts for grey in each.greys or ()],
            _joined([each.cells for each in parts]),
            {at: each.findings[0] for at, each in enumerate(parts[1:]) if each.findings},
        )

    def item(self, file: InputFile, cells: list[str]) -> Items:
        """Read one file, and fill in its `cells`, one for each of the kept columns."""
        with closing(ArrayFile(file.path)) as opened:
            for at, name in enumerate(self.kept_columns):
                array = array_called(name, opened.arrays)
                if array is None or len(array.shape) > 1 or 0 in array.shape:
                    raise MisfitError(
                        f"there is no value called {name} for --keep, --case, --labels or a group, since the "
                        f"file holds {described(opened.arrays)}"
                    )
                cells[at] = as_texts(opened.whole(array)[None])[0].as_py()
            inputs = self.selector.select(opened.arrays, stacked=False)
            blocks = [each.shaped(opened.whole(each.array)[None]) for each in inputs]
        batch = self.encoder.encode(blocks, [str(each.array) for each in inputs])
        return self.encoder.items(text_array([""]), batch, blocks)


def _joined(parts: list[Array | None]) -> Array | None:
    present = [each for each in parts if each is not None]
    return np.concatenate(present) if len(present) == len(parts) else None


def empty_shard(opening: Opening, first: Sequence[InputFile] = ()) -> ArrayFileShard:
    """Make a shard with no files. Where the model leaves sizes open, the `first` files give them."""
    check_input(opening.settings, InputForm.ARRAYS)
    check_input(opening.settings, InputForm.ARRAY_FILES)
    selector = ArraySelector.of(opening)
    shapes = _declared_shapes(selector) or _commonest_shapes(selector, first)
    return ArrayFileShard(
        (), selector.with_shapes(shapes), make_array_encoder(opening, shapes), opening.kept_columns
    )


def _declared_shapes(selector: ArraySelector) -> Shapes | None:
    if any(spec.shape is None or None in spec.shape for spec in selector.specs):
        return None
    return tuple(tuple(filter(None, spec.shape or ())) for spec in selector.specs)


def _commonest_shapes(selector: ArraySelector, files: Sequence[InputFile]) -> Shapes:
    found, misfits = Counter[Shapes](), []
    for file in files:
        try:
            with suppress(UnreadableError), closing(ArrayFile(file.path)) as opened:
                found[
                    tuple(each.reshape.shape for each in selector.select(opened.arrays, stacked=False))
                ] += 1
        except MisfitError as error:
            misfits.append(f"{file.path}: {error}.")
    if found:
        return found.most_common(1)[0][0]
    if misfits:
        raise UsageError(misfits[0])
    cause = "none of the first files can be read" if files else "--incremental keeps one from run to run"
    raise UsageError(f"The model leaves an item's shape open, and {cause}; give it with --shape.")


class ArrayFileSource(FileSource):
    def __init__(self, kind: FileKind, opening: Opening) -> None:
        super().__init__(kind, opening)
        first = self.peek(_FIRST_FILES)
        self._shard = empty_shard(opening, first)
        if not first and not opening.allow_empty:
            raise McdcliError(f"Found no arrays in {', '.join(map(str, opening.inputs))}. Check the path.")
        self._refuse_if_none_suits(first)
        self.shapes, self.resolved = self._shard.encoder.shapes, self._shard.encoder.resolved

    def shard(self, files: Sequence[InputFile]) -> ArrayFileShard:
        return replace(self._shard, files=files)

    def remarks(self) -> list[str]:
        lines = [*super().remarks()]
        if _declared_shapes(ArraySelector.of(self.opening)) is None:
            shape = spelled(self.shapes[0])
            lines.append(f"Items are shaped {shape}, as most of the first files are; --shape sets that.")
        return lines + order_remarks(self.opening.settings)

    def _refuse_if_none_suits(self, files: Sequence[InputFile]) -> None:
        """Refuse the run if no file suits the model: one error with the remedy beats a row of it for each."""
        misfits = []
        for file in files:
            try:
                with suppress(UnreadableError):
                    fault = self._shard.item(file, [""] * len(self._shard.kept_columns)).faults.get(0)
                    if not (fault and fault.detail.endswith((UNSCALED, NO_LEVEL))):
                        return
                    raise MisfitError(fault.detail)
            except MisfitError as error:
                misfits.append(f"{file.path}: {error}.")
        if misfits:
            remedy = " --exclude leaves such files out." if len(files) == _FIRST_FILES else ""
            raise UsageError(misfits[0] + remedy)
