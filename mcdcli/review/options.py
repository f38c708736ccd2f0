"""The flags of `report`."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from mcdcli.labels.patterns import downloads
from mcdcli.settings import DECLARATIONS
from mcdcli.settings import values as v
from mcdcli.settings.options import declare

_page = partial(declare, "The page")


# fmt: off
@dataclass(frozen=True)
class ReportOptions:
    images: Path | None = _page(
        None, lambda given: v.path(given or "."), "PATH",
        "For pictures: the folder that the ids are relative to, or the table that lists the files.")
    image_column: str | None = _page(
        None, v.text, "NAME", "The column with the pictures' paths, in the results or in that table.")
    id_column: str | None = _page(
        None, v.text, "NAME", "That table's column of ids, as score was given it.")
    maps: Path | None = _page(
        None, v.path, "DIR", "Segmentation: the folder that score --maps wrote, for the outline and the heat map.")
    since: datetime | None = _page(
        None, v.moment, "TIME", "Only items scored since a date, a time, or a span such as 24h or 7d.")
    reviewed: tuple[Path, ...] = _page(
        (), downloads, "PATH",
        "Leave out the items that are graded in this CSV, this folder of downloads, or a quoted pattern such as "
        "'reviews/*.csv', and follow their retakes. Repeatable.", repeatable=True)
    label_id_column: str | None = _page(
        None, v.unless_empty(v.text), "NAME", "That CSV's column of ids. It confirms ids that count the rows.")
    classes: Any = _page(
        None, lambda given: given, "A,B,...", "The labels to offer, or a file of them. Default: from the results.")
    positive: tuple[str, ...] = _page(
        (), v.names, "A,B", "The classes for the tab of confident positives. Default: a binary task's.")
    sort: str | None = _page(
        None, v.measure, "MEASURE", "What orders the queue. Default: the measure that referred most.")
    picture_size: int = _page(
        768, v.whole(16, 8192), "N", "The longer side of the embedded pictures, in pixels.")
    picture_budget: float = _page(
        50, v.above_zero, "MB", "Embed pictures, from the top of the queue, up to this size.")
    explain: Any = _page(  # or a live module
        None, lambda given: v.path(given) if isinstance(given, str | PathLike) else given, "MODEL",
        "Show the regions, columns or words whose removal moves this model's answer most.")
    explain_budget: float = _page(
        60, v.above_zero, "SECONDS", "Explain items, from the top of the queue, for this long.")
    table: tuple[Path, ...] = _page(
        (), v.each(v.path), "FILE",
        "For --explain: the table that was scored, unless score kept the model's columns. Repeatable.", repeatable=True)
    scaler: Any = _page(
        None, DECLARATIONS["scaler"].parse, "FILE", "For --explain: the --scaler that score was given.")
    tokenizer: Path | None = _page(
        None, v.path, "FILE", "For --explain: the --tokenizer that score was given.")
    ensemble: tuple[Path, ...] = _page(
        (), v.each(v.path), "MODEL", "For --explain: the --ensemble that score was given. Repeatable.", repeatable=True)
# fmt: on
