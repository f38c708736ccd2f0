"""The array files that a run's inputs name, in output order."""

import os

from mcdcli.inputs.images.folders import FolderListing
from mcdcli.inputs.signatures import ARRAY_SUFFIXES, suffix_of
from mcdcli.records import HEAT_MAP_ENDING


class ArrayListing(FolderListing):
    others = "non-array"

    def _is_item(self, entry: os.DirEntry[str], is_file: bool) -> bool:
        suffix = suffix_of(entry.name)
        if suffix == "npz" and os.path.exists(entry.path[:-4] + HEAT_MAP_ENDING):
            self._skipped["map of --maps"] += 1
            return False
        if suffix in ARRAY_SUFFIXES and (is_file or not os.path.exists(entry.path)):
            return True  # a broken link stands for an item that someone expects to be scored
        self._pass_over(entry, is_file)
        return False
