"""Which case an item belongs to. An empty name stands for none."""

import posixpath
import re
import unicodedata
from collections.abc import Sequence

from mcdcli.settings import Settings
from mcdcli.settings.declarations import FOLDERS

# What exports write for a gap. Taken as a name, it would join strangers into one patient.
_GAPS = {"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-"}


def case_names(texts: Sequence[str], settings: Settings) -> list[str]:
    """`texts` are the cells of `settings.case_column`, or else the ids."""
    if settings.case_pattern:
        matches = map(re.compile(settings.case_pattern).search, texts)
        texts = [(found and found[1]) or "" for found in matches]
    elif settings.case == FOLDERS:
        texts = [posixpath.dirname(posixpath.normpath(each.replace("\\", "/"))) for each in texts]
    names = (unicodedata.normalize("NFC", each.strip()) for each in texts)
    return ["" if name.lower() in _GAPS else name for name in names]
