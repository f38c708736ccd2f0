"""Find each image's mask, in folders or in memory."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mcdcli.errors import UnreadableError, UsageError
from mcdcli.inputs.file_types import is_hidden, suffix_of
from mcdcli.inputs.folders import id_of, path_of
from mcdcli.labels.values import composed
from mcdcli.types import HEAT_MAP_ENDING

_SUFFIXES = (".png", ".tif", ".tiff", ".npy", ".gif", ".bmp", ".pgm", ".webp", ".jpg", ".jpeg")
_ENDING = re.compile(r"[-_. ](mask|seg|segmentation|gt|label|prediction)s?$", re.IGNORECASE)


class MaskMatch(NamedTuple):
    name: str  # of the mask
    is_exact: bool  # the image's whole id names it, and not only the end of its path


class MaskFolders:
    count = None  # they go by name, and not by position

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders, self.contents = list(folders), dict[str, Any]()
        self._by_name: dict[str, list[tuple[bool, tuple[str, ...], str]]] = defaultdict(list)
        walked = set[str]()  # a link may lead in a circle
        for folder in folders:
            for root, inner, names in os.walk(folder, onerror=_refuse, followlinks=True):
                walked.add(os.path.realpath(root))
                new = (name for name in inner if os.path.realpath(os.path.join(root, name)) not in walked)
                inner[:] = sorted(name for name in new if not is_hidden(name))
                for name in sorted(names):
                    self._add(Path(root, name), Path(root).relative_to(folder))
        if not self.contents:
            raise UsageError(
                f"--labels {folders[0]} is a folder, and holds no masks (PNG, TIFF or .npy). For a class an "
                "image, name a CSV of ids and labels, or write --labels folders."
            )

    def _add(self, path: Path, within: Path) -> None:
        if (
            is_hidden(path.name)
            or path.suffix.lower() not in _SUFFIXES
            or path.name.endswith(HEAT_MAP_ENDING)
        ):
            return
        name, stem, parts = id_of(str(path)), composed(path.stem), tuple(map(composed, within.parts))
        self.contents[name] = path
        for key in {stem, _ENDING.sub("", stem)}:
            self._by_name[key].append((key == stem, parts, name))

    def find(self, id: str, path: str) -> MaskMatch | None:
        """Find an image's mask. Their subfolders must agree: train/001.png is no mask for test/001.jpg."""
        own = Path(composed(path_of(id)))
        found: dict[tuple[int, ...], set[str]] = defaultdict(set)
        for file in (own, Path(composed(os.path.abspath(path)))) if path else (own,):
            for key in {file.name, file.stem} if file != own or own.name == Path(path).name else {file.name}:
                for is_plain, parts, name in self._by_name.get(key, ()):
                    fits = not parts or file.parts[-1 - len(parts) : -1] == parts
                    if fits and os.path.realpath(self.contents[name]) != os.path.realpath(path):
                        found[len(parts), key == file.name, is_plain].add(name)
        if not found:
            return None
        names = sorted(found[best := max(found)])
        if len(names) > 1:
            raise UnreadableError(f"{id} has two masks, {names[0]} and {names[1]}; keep one")
        return MaskMatch(names[0], best[0] == len(own.parts) - 1)


def _refuse(error: OSError) -> None:
    raise UsageError(f"Cannot read the masks in {error.filename}: {error.strerror}. Check its permissions.")


class MasksInMemory:
    """A mapping from id to mask, or a sequence with one for each item."""

    def __init__(self, masks: Any) -> None:
        self.folders, self.count = list[Path](), None if isinstance(masks, Mapping) else len(masks)
        pairs = masks.items() if isinstance(masks, Mapping) else enumerate(masks, start=1)
        self.contents = {f"the mask of {id}": mask for id, mask in pairs if mask is not None}

    def find(self, id: str, path: str) -> MaskMatch | None:
        return MaskMatch(name, True) if (name := f"the mask of {id}") in self.contents else None


def masks_held(labels: Any) -> Any:
    """Return the masks that Python hands over, or that one .npy file stacks. None for other labels."""
    if isinstance(labels, str) and suffix_of(labels) == "npy":
        with suppress(OSError, ValueError, EOFError):  # the reader of other labels says what is wrong
            labels = np.load(labels, mmap_mode="r", allow_pickle=False)
    if not isinstance(labels, Mapping | list | tuple | np.ndarray) or getattr(labels, "ndim", 1) == 0:
        return None
    values = labels.values() if isinstance(labels, Mapping) else labels
    first = next((each for each in values if each is not None), None)
    is_grid = sum(side > 1 for side in getattr(first, "shape", ())) > 1
    return labels if is_grid or isinstance(first, Image.Image) else None
