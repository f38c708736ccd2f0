"""From a run's inputs to a source of items."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from mcdcli.errors import UsageError
from mcdcli.inputs.arrays.kind import ArrayFiles, ArrayListing, NamedArrays
from mcdcli.inputs.images.kind import ImageListing, Images
from mcdcli.inputs.source import InMemory, Input, Kind, Opening, Source
from mcdcli.inputs.tables.columns import is_glob
from mcdcli.inputs.tables.kind import Tables
from mcdcli.inputs.tables.parts import PartListing
from mcdcli.settings import Settings
from mcdcli.settings.applicability import InputForm, check_input

ARRAY_FILES, NAMED_ARRAYS, IMAGES, TABLES = ArrayFiles(), NamedArrays(), Images(), Tables()
KINDS: tuple[Kind, ...] = (NAMED_ARRAYS, IMAGES, TABLES)  # the first that claims a path reads it


def open_source(opening: Opening) -> Source:
    """Open a run's inputs, and check them against the model."""
    return settled_kind(input_kind(opening.inputs, opening.settings), lambda: opening).open(opening)


def settled_kind(kind: Kind, opening: Callable[[], Opening]) -> Kind:
    """Settle whether named arrays are one item each or many. Only they ask for the `opening`, and so the model."""
    if kind is not NAMED_ARRAYS:
        return kind
    from mcdcli.inputs.arrays.stacks import are_stacks

    return kind if are_stacks(opening()) else ARRAY_FILES


def input_kind(
    inputs: Sequence[Input], settings: Settings, earlier: str | None = None, anew: bool = False
) -> Kind:
    """Return the one kind of all inputs, or refuse a mix.

    `earlier` names the kind in former runs. Folders keep it whatever comes and goes, unless read `anew`.
    """
    kinds = {each: _kind_of(each) for each in inputs}
    folders = [
        each for each in inputs if isinstance(each, str) and kinds[each] is IMAGES and os.path.isdir(each)
    ]
    named = {kinds[each] for each in kinds.keys() - folders}
    if folders and named <= {TABLES} and _hold_parts(folders, earlier, settings, anew):
        kinds = dict.fromkeys(inputs, TABLES)
    elif folders and named <= {NAMED_ARRAYS}:
        are_arrays = earlier == ARRAY_FILES.name
        if anew or earlier not in (IMAGES.name, ARRAY_FILES.name):
            are_arrays = _hold_arrays(folders, are_arrays or bool(named), settings)
        if are_arrays:
            kinds = dict.fromkeys(inputs, ARRAY_FILES)
    examples = {kind: each for each, kind in kinds.items()}
    if not examples:
        raise UsageError("Name an input: a folder, an image, a table, an array, or - for standard input.")
    if settings.image_column and (others := [each for kind, each in examples.items() if kind is not TABLES]):
        raise UsageError(f"--image-column reads paths from a table, but {others[0]} is not one.")
    if isinstance(inputs[0], InMemory):
        check_input(settings, InputForm.IN_MEMORY, inputs[0])
    if TABLES not in examples:
        check_input(settings, InputForm.NO_WORKBOOK, inputs[0])
    if len(examples) > 1:
        read_as = " and ".join(f"{each} as {kind.name}" for kind, each in examples.items())
        choice = (
            "images, tables or arrays, not a mix"
            if NAMED_ARRAYS in examples
            else "images or tables, not both"
        )
        raise UsageError(
            f"One run takes {choice}, and would read {read_as}. Score them apart, or name "
            "the folder to skip what is no image."
        )
    return IMAGES if settings.image_column else next(iter(examples))


def with_kept_named(inputs: Sequence[Input], settings: Settings) -> Settings:
    """Expand the globs of --keep by the first table's header, less the id, which the results have already."""
    if not any(map(is_glob, settings.keep)) or not input_kind(inputs, settings).has_columns(settings):
        return settings
    if not can_reread(first := inputs[0]):
        if any("*" in name for name in settings.keep):
            raise UsageError(
                "A folder has no header and a pipe is read only once, so --keep takes no glob; name the columns."
            )
        return settings
    from mcdcli.inputs.tables.features import find_id_column
    from mcdcli.inputs.tables.opening import open_table

    with closing(
        open_table(first, settings, (settings.id_column or "id", *settings.keep, *settings.features))
    ) as table:
        id_at = find_id_column(table, settings)
        among = [at for at in range(len(table.columns.names)) if at != id_at]
        return replace(settings, keep=table.columns.expanded(settings.keep, among))


def can_reread(given: Input) -> bool:
    """Tell whether an input with columns can be opened for its header. A pipe cannot, nor a folder of arrays."""
    if isinstance(given, InMemory) or os.path.isfile(given):
        return True
    return os.path.isdir(given) and _hold_parts([given], None, Settings())


def _kind_of(given: Input) -> Kind:
    if isinstance(given, InMemory):
        return next(kind for kind in KINDS if kind.name == given.kind)
    return next(kind for kind in KINDS if kind.claims(given))


def _hold_parts(folders: list[str], earlier: str | None, settings: Settings, anew: bool = False) -> bool:
    """Tell whether each folder holds Parquet files, and neither pictures nor arrays, which those would describe."""
    if earlier not in (None, TABLES.name) and not settings.image_column:
        return False
    have_parts = (PartListing(folder).finds_any() for folder in folders)
    if any(each(folders, settings, quiet=True).finds_any() for each in (ImageListing, ArrayListing)):
        return earlier == TABLES.name and not anew and all(have_parts)  # a stray picture stops no nightly run
    return earlier == TABLES.name or all(have_parts)


def _hold_arrays(folders: list[str], if_empty: bool, settings: Settings) -> bool:
    """Tell whether the folders hold arrays and no picture. Arrays among pictures are maps and masks."""
    if ImageListing(folders, settings, quiet=True).finds_any():
        return False
    return if_empty or ArrayListing(folders, settings, quiet=True).finds_any()
