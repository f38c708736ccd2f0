"""Names that stand for several labels files. A crontab line must take in next week's downloads too."""

import glob
import os
from pathlib import Path
from typing import Any

from mcdcli.errors import warn
from mcdcli.inputs.tables.formats import TABLE_SUFFIXES
from mcdcli.settings import values as v


def is_table(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in TABLE_SUFFIXES


def matching(name: str) -> list[str]:
    """Return the file of that name, or else those that it matches as a pattern."""
    return [name] if os.path.exists(name) else sorted(glob.glob(os.path.expanduser(name)))


def downloads(given: Any) -> tuple[Path, ...]:
    """Return the tables that some files, patterns and folders name. Before the first download there are none."""
    return tuple(dict.fromkeys(Path(file) for path in v.each(v.path)(given) for file in _downloads(path)))


def _downloads(path: Path) -> list[str]:
    name = str(path)
    is_pattern = glob.escape(name) != name
    if not path.is_dir() and (path.exists() or (path.suffix and not is_pattern)):
        return [name]
    found = matching(os.path.join(glob.escape(name), "*") if path.is_dir() else name)
    if not found and not matching(folder := str(path.parent if is_pattern and not path.is_dir() else path)):
        warn(
            f"There is no folder {folder}, so nothing in it counts as reviewed. Make it, or correct its name."
        )
    # Excel keeps a lock file beside an open workbook.
    return [each for each in found if is_table(each) and not os.path.basename(each).startswith("~$")]
