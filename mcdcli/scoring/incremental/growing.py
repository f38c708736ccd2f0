"""The last line of a table that is still being written, which may be cut short inside a number."""

import os
import re

from mcdcli.scoring.incremental.stamps import is_young

_QUIET_SECONDS = 60  # a writer's buffer may hold the rest of a line for a while
# Parquet and compressed files tell their own truncation.
_NOT_TEXT = re.compile(rb"PAR1|\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd")


def may_be_cut_short(name: str, changed: bool, was_held: bool, settle: float) -> bool:
    """`changed`: since the last run. A finished file shows itself by staying as it is."""
    if not (changed or (was_held and is_young(os.stat(name), max(settle, _QUIET_SECONDS)))):
        return False
    with open(name, "rb") as file:
        head = file.read(10)
        file.seek(max(file.seek(0, os.SEEK_END) - 8, 0))
        return not _NOT_TEXT.match(head) and not file.read().rstrip(b"\0\x1a").endswith((b"\n", b"\r"))
