"""Names that stand for several labels files. A crontab line must take in next week's downloads too."""

import glob
import os
from pathlib import Path
from typing import Any

from mcdcli.inputs.file_types import is_hidden
from mcdcli.inputs.tables.formats import TABLE_SUFFIXES
from mcdcli.settings import values as v


def is_table(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in TABLE_SUFFIXES


def matching(name: str) -> list[str]:
    """Return the file of that name, or else those that it matches as a pattern."""
    return [name] if os.path.exists(name) else sorted(glob.glob(os.path.expanduser(name)))


def downloads(given: Any) -> tuple[Path, ...]:
    """Return the tables that some files, patterns and folders name. Before the first download there are none."""
    found: list[str] = []
    for name in map(str, v.each(v.path)(given)):
        if (tables := tables_in(name)) is None:
            raise ValueError(
                f"{name} names no downloads, so the page would lack the retakes that they ask for. "
                "Correct the name. Before the first download, make the folder and leave it empty"
            )
        found += tables
    return tuple(dict.fromkeys(map(Path, found)))


def tables_in(name: str) -> list[str] | None:
    """Return the tables of a folder or a pattern, or else the file of that name.

    None where the name seems mistyped: it finds nothing, and not because its folder is still empty.
    """
    path, is_pattern = Path(name).expanduser(), glob.escape(name) != name
    if not path.is_dir() and (path.exists() or (path.suffix and not is_pattern)):
        return [name]
    named = _inside(str(path)) if path.is_dir() else matching(name)
    # Excel keeps a lock file beside an open workbook.
    if found := [each for each in named if is_table(each) and not os.path.basename(each).startswith("~$")]:
        return found
    folders = matching(str(path.parent if is_pattern and not path.is_dir() else path))
    return [] if folders and not any(map(_inside, folders)) else None


def _inside(folder: str) -> list[str]:
    found = matching(os.path.join(glob.escape(folder), "*"))
    return [each for each in found if not is_hidden(os.path.basename(each))]
