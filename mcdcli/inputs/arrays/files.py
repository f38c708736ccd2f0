"""Files that hold one item each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice

import numpy as np

from mcdcli.arrow import text_array
from mcdcli.errors import McdcliError, UnreadableError, UsageError
from mcdcli.inputs.arrays.binding import Binding, MisfitError, array_called, described
from mcdcli.inputs.arrays.columns import as_texts, decoded
from mcdcli.inputs.arrays.items import ItemMaker, Words, make_item_maker, order_remarks, refuse_idle_flags
from mcdcli.inputs.arrays.stored import ArrayFile
from mcdcli.inputs.encoders.arrays import NO_LEVEL, UNSCALED
from mcdcli.inputs.encoders.pixels import spelled
from mcdcli.inputs.source import FileKind, Opening, Source
from mcdcli.records import Array, Fault, InputFile, Items, Shapes, Tensors

_FIRST_FILES = 20  # tell the run's shape; and if none of them suits the model, the run is refused


@dataclass(frozen=True)
class FileShard:
    files: Sequence[InputFile]
    binding: Binding
    maker: ItemMaker
    kept_columns: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.files)

    def load(self) -> Items:
        """One by one, since what an item's values mean may depend on their type."""
        nothing = [np.zeros((0, *each.item_shape), each.dtype) for each in self.maker.encoders.values()]
        parts = [self.maker.items(text_array([]), nothing, {}, Words(()))]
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
            {at: each.doubts[0] for at, each in enumerate(parts[1:]) if each.doubts},
        )

    def item(self, file: InputFile, cells: list[str]) -> Items:
        """Also fills in its `cells`, one for each of the kept columns."""
        with closing(ArrayFile(file.path)) as opened:
            for at, name in enumerate(self.kept_columns):
                array = array_called(name, opened.arrays)
                if array is None or len(array.shape) > 1 or 0 in array.shape:
                    raise MisfitError(
                        f"there is no value called {name} for --keep, --case, --labels or a group, since the "
                        f"file holds {described(opened.arrays)}"
                    )
                cells[at] = as_texts(opened.whole(array)[None])[0].as_py()
            feeds = self.binding.feeds(opened.arrays, stacked=False)
            blocks = [feed.fit.applied(decoded(opened.whole(feed.array)[None])) for feed in feeds]
        return self.maker.items(text_array([""]), blocks, {}, Words(tuple(str(feed.array) for feed in feeds)))


def _joined(parts: list[Array | None]) -> Array | None:
    present = [each for each in parts if each is not None]
    return np.concatenate(present) if len(present) == len(parts) else None


def empty_shard(opening: Opening, first: Sequence[InputFile] = ()) -> FileShard:
    """Where the model leaves sizes open, the `first` files give them."""
    refuse_idle_flags(opening.settings)
    if opening.settings.origin("id_column") == "flag":
        raise UsageError("A file of one item goes by its path, so --id-column does nothing; remove it.")
    binding = Binding.of(opening)
    shapes = _declared_shapes(binding) or _commonest_shapes(binding, first)
    return FileShard((), binding.shaped(shapes), make_item_maker(opening, shapes), opening.kept_columns)


def _declared_shapes(binding: Binding) -> Shapes | None:
    if any(spec.shape is None or None in spec.shape for spec in binding.specs):
        return None
    return tuple(tuple(filter(None, spec.shape or ())) for spec in binding.specs)


def _commonest_shapes(binding: Binding, files: Sequence[InputFile]) -> Shapes:
    found, misfits = Counter[Shapes](), []
    for file in files:
        try:
            with suppress(UnreadableError), closing(ArrayFile(file.path)) as opened:
                found[tuple(feed.fit.shape for feed in binding.feeds(opened.arrays, stacked=False))] += 1
        except MisfitError as error:
            misfits.append(f"{file.path}: {error}.")
    if found:
        return found.most_common(1)[0][0]
    raise UsageError(
        misfits[0]
        if misfits
        else "The model leaves an item's shape open, and "
        + ("none of the first files can be read" if files else "--incremental keeps one from run to run")
        + "; give it with --shape."
    )


class FileSource(Source):
    def __init__(self, kind: FileKind, opening: Opening) -> None:
        self.kind, self._reader, self._opening, self._listing = kind, kind, opening, kind.listing(opening)
        files = iter(self._listing)
        first = list(islice(files, _FIRST_FILES))
        self._shard = empty_shard(opening, first)
        if not first and not opening.allow_empty:
            raise McdcliError(f"Found no arrays in {', '.join(map(str, opening.inputs))}. Check the path.")
        self._refuse_if_none_suits(first)
        self.shapes = tuple(each.item_shape for each in self._shard.maker.encoders.values())
        self.resolved, self._files, self._handed_out = self._shard.maker.resolved, chain(first, files), 0

    def shards(self, size: int) -> Iterator[FileShard]:
        while files := list(islice(self._files, size)):
            self._handed_out += len(files)
            yield replace(self._shard, files=files)

    def progress(self) -> float | None:
        return min(1.0, self._handed_out / self._total) if self._total else None

    def remarks(self) -> list[str]:
        is_open = _declared_shapes(Binding.of(self._opening)) is None
        shaped = (
            f"Items are shaped {spelled(self.shapes[0])}, as most of the first files are; --shape sets that."
        )
        return [*self._listing.remarks(), *[shaped] * is_open, *order_remarks(self._opening.settings)]

    def _refuse_if_none_suits(self, files: Sequence[InputFile]) -> None:
        """One error with the remedy is worth more than a row of it for every file."""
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
            raise UsageError(misfits[0] + " --exclude leaves such files out." * (len(files) == _FIRST_FILES))

    @cached_property
    def _total(self) -> int:
        """A second walk, made only if someone watches, since the first keeps no list."""
        return sum(1 for _ in self._reader.listing(self._opening, quiet=True))
