"""Arrays as two kinds of input: one item a file, or many. State files know both by one name."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace

from mcdcli.inputs.file_types import ARRAY_SUFFIXES, is_npy, is_npz, read_head, suffix_of
from mcdcli.inputs.folders import FolderListing
from mcdcli.inputs.source import FileKind, Kind, Listing, Opening, Source
from mcdcli.types import HEAT_MAP_ENDING, InputFile, Shapes, Shard

_ITEMS, _FILES = 4096, 256  # to a shard, unless the model is heavy
_VALUES = 1 << 21  # to a shard, however light the model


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


class ArrayFiles(FileKind):
    name = "arrays"

    def claims(self, path: str) -> bool:
        """Claim nothing: kinds.py tells folders of arrays from folders of pictures."""
        return False

    def open(self, opening: Opening) -> Source:
        from mcdcli.inputs.arrays.files import ArrayFileSource

        return ArrayFileSource(self, opening)

    def shard_size(self, by_model: int, shapes: Shapes, remote: bool) -> int:
        return _bounded(min(_FILES, 4 * by_model), shapes)

    def listing(self, opening: Opening, quiet: bool = False) -> Listing:
        policy = opening.settings.policy
        ours = [*opening.skip_paths, *(policy.files.values() if policy else ())]
        return ArrayListing(opening.inputs, opening.settings, ours, quiet)

    def shard(self, files: Sequence[InputFile], opening: Opening) -> Shard:
        from mcdcli.inputs.arrays.files import empty_shard

        return replace(empty_shard(opening), files=files)


class NamedArrays(Kind):
    """Files of many items, unless the model's shape shows them to be one each."""

    name = ArrayFiles.name

    def claims(self, path: str) -> bool:
        if not os.path.isfile(path):
            return suffix_of(path) in ARRAY_SUFFIXES and os.path.islink(path) and not os.path.exists(path)
        if suffix_of(path) in ARRAY_SUFFIXES:  # an empty or damaged one must not be taken for a table
            return True
        return os.access(path, os.R_OK) and (is_npy(head := read_head(path)) or is_npz(head))

    def open(self, opening: Opening) -> Source:
        from mcdcli.inputs.arrays.stacks import StackSource

        return StackSource(self, opening)

    def shard_size(self, by_model: int, shapes: Shapes, remote: bool) -> int:
        return _bounded(max(by_model, min(_ITEMS, 16 * by_model)), shapes)


def _bounded(size: int, shapes: Shapes) -> int:
    return max(1, min(size, _VALUES // sum(map(math.prod, shapes))))
