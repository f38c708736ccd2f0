"""A folder of Parquet parts, as Spark, Dask and pyarrow write one table."""

import os
import re
from contextlib import suppress
from urllib.parse import unquote

from mcdcli.errors import McdcliError
from mcdcli.inputs.file_types import is_parquet, read_head, suffix_of
from mcdcli.inputs.folders import FolderListing
from mcdcli.settings import Settings

PART_SUFFIXES = ("parquet", "parq", "pq")
_LOGS = ("_delta_log", ".hoodie")  # of tables that keep their deleted rows in old parts
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class PartListing(FolderListing):
    others = "non-Parquet"

    def __init__(self, folder: str) -> None:
        # A name such as _SUCCESS or _temporary is the writer's own.
        super().__init__([folder], Settings(exclude=("_*",)), quiet=True)

    def remarks(self) -> list[str]:
        return super().remarks() if self._skipped.keys() - {"hidden", "excluded"} else []

    def _is_item(self, entry: os.DirEntry[str], is_file: bool) -> bool:
        suffix = suffix_of(entry.name)
        if suffix in PART_SUFFIXES:
            return True
        with suppress(OSError):  # Hive's parts have no suffix
            if is_file and not suffix and is_parquet(read_head(entry.path)):
                return True
        self._pass_over(entry, is_file)
        return False


def list_parts(folder: str) -> tuple[list[str], list[str]]:
    """Return the parts' paths, with part.2 before part.10; and lines for the summary."""
    if logs := [name for name in _LOGS if os.path.isdir(os.path.join(folder, name))]:
        raise McdcliError(
            f"{folder} has a {logs[0]}, so its parts may hold deleted rows. Export the table as plain Parquet."
        )
    files = list(listing := PartListing(folder))
    if listing.unreadable_folders:
        raise McdcliError(f"Cannot read {listing.unreadable_folders[0]} in {folder}. Check its permissions.")
    return sorted((file.path for file in files), key=_in_number_order), listing.remarks()


def partition_of(part: str, folder: str) -> dict[str, str]:
    """Return the columns that a part's subfolders give, such as site=north."""
    pairs = (name.partition("=") for name in os.path.relpath(part, folder).split(os.sep)[:-1])
    return {unquote(key): "" if value == _NO_VALUE else unquote(value) for key, sign, value in pairs if sign}


def _in_number_order(path: str) -> list[str | int]:
    return [int(each) if at % 2 else each for at, each in enumerate(re.split(r"([0-9]+)", path))]
