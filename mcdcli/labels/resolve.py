"""Work out what --labels names: columns, files, masks, or values handed over in Python."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mcdcli.arrow import text_array
from mcdcli.errors import UsageError
from mcdcli.inputs.arrays.columns import labels_in
from mcdcli.inputs.file_types import suffix_of
from mcdcli.inputs.given import as_column, as_frame, is_frame
from mcdcli.inputs.kinds import TABLES, can_reread, input_kind
from mcdcli.inputs.source import InMemory, Input
from mcdcli.inputs.tables.columns import Columns
from mcdcli.inputs.tables.opening import open_table
from mcdcli.labels.options import Files, LabelOptions
from mcdcli.labels.source import Labels, label_files, names_parts
from mcdcli.labels.values import NO_LABELS, SEPARATOR
from mcdcli.segmentation.truth.mask_store import MaskFolders, MasksInMemory, masks_held
from mcdcli.segmentation.truth.masks import Masks
from mcdcli.segmentation.truth.options import MaskOptions
from mcdcli.settings import Settings
from mcdcli.settings.declarations import FOLDERS
from mcdcli.settings.options import declarations_of, flag_of

MAPPING = "the mapping of labels"


def open_labels(
    options: MaskOptions, inputs: Sequence[Input], settings: Settings, group: str | None = None
) -> tuple[Labels, Settings]:
    """Open the labels for some inputs, and return the settings to read the inputs with.

    Those lack --case if it is a column of the labels alone.
    """
    has_columns, column = input_kind(inputs, settings).has_columns(settings), options.label_column
    masks, given = _masks(options, inputs, settings)
    if masks is None:
        given = given if isinstance(given, str | Files) else _labels_in_memory(given, inputs)
        if isinstance(given, str) and suffix_of(given) == "npy" and os.path.isfile(given):
            given = _labels_by_position(given, inputs)
    elif column or (given and not (column := _column_beside_masks(given, group, settings))):
        raise UsageError(
            "The masks are the labels, so beside them --labels takes only a table with the column of --case or "
            "--group, and there is no --label-column."
        )
    are_in_order = has_columns and len(inputs) == 1 and not os.path.isdir(str(inputs[0]))
    labels = Labels(
        given, column, options.label_id_column, group, has_columns, settings.id_column, masks, are_in_order
    )
    if settings.case in (None, FOLDERS) or not labels.have(case := str(settings.case)):
        return labels, settings
    if (header := header_of_input(inputs, settings, (case,))) and header.find(case) is not None:
        return labels, settings
    labels.case = case
    return labels, replace(settings, case=None)


def open_audit_labels(options: LabelOptions) -> Labels:
    """Open labels for a results file, which has no inputs to go by."""
    given = Files() if options.labels is None else options.labels
    if not isinstance(given, str | Files):
        given = _labels_in_memory(given, [""])
    return Labels(given, options.label_column, options.label_id_column)


def _masks(options: MaskOptions, inputs: Sequence[Input], settings: Settings) -> tuple[Masks | None, Any]:
    """Return the masks that --labels names, if any, and the rest of what it names."""
    policy = settings.policy or settings.superseded
    given, min_dice = options.labels, policy.targets.get("min_dice") if policy else None
    if options.mask_orientation and settings.no_exif:
        raise UsageError("With --no-exif no picture is turned, so there is no --mask-orientation; remove it.")
    if (held := masks_held(given)) is not None:
        return Masks(MasksInMemory(held), options, min_dice, settings), Files()
    names = [given] if isinstance(given, str) else given if isinstance(given, list | tuple) else []
    is_by_position = isinstance(inputs[0], InMemory) and not isinstance(given, str | Files)
    folders = [name for name in ([] if is_by_position else names) if _is_folder(name, inputs, settings)]
    if not folders:
        refuse_mask_flags(options)
        return None, given
    store = MaskFolders([Path(name).expanduser() for name in folders])
    return Masks(store, options, min_dice, settings), Files(name for name in names if name not in folders)


def refuse_mask_flags(options: MaskOptions) -> None:
    for name in sorted(declarations_of(MaskOptions).keys() - declarations_of(LabelOptions).keys()):
        if getattr(options, name) != getattr(MaskOptions, name):
            raise UsageError(
                f"{flag_of(name)} is for segmentation masks; name their folder with --labels, or remove it."
            )


def _is_folder(name: Any, inputs: Sequence[Input], settings: Settings) -> bool:
    """Tell whether a name is a folder of masks. A column of the same name comes first."""
    if (
        not isinstance(name, str)
        or name == FOLDERS
        or names_parts(name)
        or not os.path.isdir(os.path.expanduser(name))
    ):
        return False
    if not settings.image_column:
        return input_kind(inputs, settings) is not TABLES
    header = header_of_input(inputs, settings, (name,))
    return header is not None and header.find(name) is None


def _column_beside_masks(given: Files, group: str | None, settings: Settings) -> str | None:
    """Return the column of --case or --group that stands in for the labels' in a table beside masks."""
    wanted = [name for name in (settings.case, group) if name and name != FOLDERS]
    for name in wanted[:-1]:
        with suppress(UsageError):
            label_files(given, name, None)
            return name
    return wanted[-1] if wanted else None


def header_of_input(inputs: Sequence[Input], settings: Settings, known: Sequence[str]) -> Columns | None:
    """Return the columns of the first input. None unless it is a table that can be read a second time."""
    if not (input_kind(inputs, settings).has_columns(settings) and can_reread(inputs[0])):
        return None
    with closing(open_table(inputs[0], settings, known)) as table:
        return table.columns


def _labels_in_memory(labels: Any, inputs: Sequence[Input]) -> InMemory | list[str]:
    """Turn labels from Python into a table of ids and labels; or, from a sequence, into a list."""
    if is_frame(labels):
        return as_frame(labels, "the table of labels")
    if isinstance(labels, Mapping):
        columns = {"id": as_column(list(labels)), "label": text_array(map(_text, labels.values()))}
        return InMemory(TABLES.name, pa.table(columns), MAPPING)
    values = np.asarray(labels, dtype=object)
    if not values.ndim or not isinstance(inputs[0], InMemory):
        raise UsageError(
            "labels is a column's name, folders, files, a mapping from id to label, or a table of ids and "
            "labels; several columns are written A,B. A sequence goes by position, so it suits only inputs "
            "that are in memory too."
        )
    if len(values) != len(inputs[0].content):
        raise UsageError(
            f"There are {len(values):,} labels for {len(inputs[0].content):,} items; give one each."
        )
    index = range(len(values)) if inputs[0].index is None else inputs[0].index
    if hasattr(labels, "iloc") and list(labels.index) != list(index):
        raise UsageError(
            "The labels have another index than the items, so their order may differ. If it holds the items' "
            "ids, pass labels.to_dict(); if it is the frame's, shuffled, pass labels.loc[frame.index]."
        )
    return list(map(_text, values))


def _labels_by_position(path: str, inputs: Sequence[Input]) -> list[str]:
    """Read the labels in a .npy file, which has no ids."""
    if len(inputs) > 1 or os.path.isdir(str(inputs[0])):
        raise UsageError(
            f"--labels {path} goes by position, which suits only one file of items. Give a table of ids and labels."
        )
    return labels_in(path)


def _text(label: Any) -> str:
    if isinstance(label, list | tuple | set | np.ndarray):
        parts = list(map(_text, label))
        return "" if {"", "nan"} & set(parts) else SEPARATOR.join(parts) or NO_LABELS
    return "" if label is None or type(label).__name__ == "NAType" else str(label).strip()
