"""Numbered classes for old policies and states, whose rules were made before mcdcli read the model's names."""

import math
import mmap
from pathlib import Path

from mcdcli.errors import UsageError
from mcdcli.models.description import Description
from mcdcli.models.files import identify
from mcdcli.models.naming import UNKNOWN_LABELS, class_names, numbered_names
from mcdcli.settings import Settings
from mcdcli.tasks import TASKS

_ZIPMAP = b"\x22\x06ZipMap"  # as protobuf writes a node's operator


def numbered_classes(model: Path, settings: Settings, format: int = 1) -> tuple[str, ...]:
    """Return the `classes` that keep the old numbers, or nothing if the model's names are the old ones.

    Policies of format 1 knew only a ZipMap's names. Format 2 knew all but those that take a trial of the graph.
    """
    if settings.classes or settings.variance_head or identify(model) == "folder":
        return ()
    from mcdcli.models.network import open_on_cpu

    description = open_on_cpu(model, settings).description
    known = [each for each in description.namings if not each.tried]
    if format == 1 and not (known and _has_zipmap(model)):
        known = []
    if all(each in known or each.is_bare for each in description.namings):
        return ()
    columns = _columns(description)
    separate = settings.task is not None and TASKS[settings.task].separate_outputs
    classes = columns if separate else max(columns, 2)
    then = class_names(known, columns, classes) or numbered_names(classes)
    if UNKNOWN_LABELS not in description.namings and class_names(description.namings, columns, classes) in (
        (),
        then,
    ):
        return ()
    return then


def _has_zipmap(model: Path) -> bool:
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(_ZIPMAP) >= 0


def _columns(description: Description) -> int:
    """Return how many scores an item gets, by what the file says without being run."""
    shape = description.scores.shape
    if shape and len(shape) <= 2 and all(shape[1:]):
        return math.prod(size or 1 for size in shape[1:])
    last = [layer.fan_out for layer in description.layers if layer.last]
    listed = (len(each.listed) for each in description.namings if each.listed)
    if columns := sum(last) or next(listed, 0):
        return columns
    raise UsageError(
        "The stored results number the classes from 0, though the model names them. Run `mcdcli calibrate` "
        "again for a policy, or add --rescore for an incremental output."
    )
