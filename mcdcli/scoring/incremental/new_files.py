"""The image files that are new or changed. A known, unchanged file costs one `stat`."""

import math
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from mcdcli.errors import UsageError
from mcdcli.inputs.images.folders import ImageFile, ImageListing
from mcdcli.records import InputSpec, Shape
from mcdcli.scoring.incremental.backlog import Outcome
from mcdcli.scoring.incremental.ledger import Entry, Ledger
from mcdcli.scoring.incremental.roots import Roots
from mcdcli.scoring.incremental.stamps import digest_of, is_young, stamp_of
from mcdcli.scoring.request import Request

if TYPE_CHECKING:
    from mcdcli.inputs.images.source import ImageShard

_SHARD_BYTES = 8 << 20  # about a second of decoding, which is what a kill may cost each thread
_MISSING = 0  # the stamp of a file that has none


class NewImages:
    def __init__(self, request: Request, ledger: Ledger, spec: InputSpec | None, settle: float) -> None:
        """`spec` is None only while the ledger is empty."""
        self._request, self._ledger, self._spec, self._settle = request, ledger, spec, settle
        self.waiting = 0
        self.features: list[str] = []
        self._remarks: list[str] = []
        self._files: list[ImageFile] = []
        self._found: dict[str, tuple[int, int]] = {}  # stamp and size, by id
        if request.settings.keep and not request.settings.image_column:
            raise UsageError(
                "Image files have no columns to --keep; list them in a table, with --image-column."
            )
        self._scan()

    def __len__(self) -> int:
        return len(self._files)

    def item_shape(self, spec: InputSpec) -> Shape:
        self._spec = spec
        return self._shard([]).recipe.item_shape

    def shards(self, size: int, threads: int) -> Iterator["ImageShard"]:
        size = min(size, math.ceil(len(self) / threads))
        files, weight = [], 0
        for file in self._files:
            files.append(file)
            weight += self._found[file.id][1]
            if len(files) == size or weight >= _SHARD_BYTES or file is self._files[-1]:
                yield self._shard(files)
                files, weight = [], 0

    def entries(self, shard: "ImageShard", outcome: Outcome) -> list[Entry]:
        entries = []
        for at, file in enumerate(shard.files):
            stamp = self._found[file.id][0]
            if _stamp(file, _status(file)) != stamp:
                self.waiting += 1
                continue
            entries.append(outcome.entry(at, file.id, file.id, stamp, outcome.digests[at], file.kept))
        return entries

    def finish(self) -> list[str]:
        return self._remarks

    def _scan(self) -> None:
        stamps = self._ledger.stamps()
        unlisted = {name for name, stamp in stamps.items() if stamp is None and name.endswith("/")}
        for file in self._listed():
            status = _status(file)
            stamp = _stamp(file, status)
            if stamps.get(file.id) == stamp:
                continue
            unlisted.discard(file.id)
            if status is None and self._has_left(file, stamps):
                continue
            if status and not file.fault and is_young(status, self._settle):
                self.waiting += 1
            elif file.id not in stamps or not self._is_as_before(file, stamp):
                self._files.append(file)
                self._found[file.id] = stamp, status.st_size if status else 0
        # The row of a folder that could not be listed gives way to the rows of its files.
        self._ledger.drop_unreadable(sorted(unlisted))

    def _has_left(self, file: ImageFile, stamps: dict[str, int | None]) -> bool:
        """Moved away, so any row stays. But a broken link, or a listed file that never came, is a fault."""
        if file.fault or _exists(file.path):
            return False
        return file.id in stamps or not self._request.settings.image_column

    def _is_as_before(self, file: ImageFile, stamp: int) -> bool:
        digest, retry = self._ledger.seen([file.id])[file.id]
        if digest_of(file.path, file.kept) != digest or not (digest or retry):
            return False
        if retry is not None:
            # Try it here, so that a fault that lasts does not load the model in every run.
            fault = self._shard([file]).load().faults.get(0)
            return fault is not None and fault.detail == retry
        self._ledger.restamp(file.id, stamp)
        return True

    def _shard(self, files: list[ImageFile]) -> "ImageShard":
        from mcdcli.inputs.images.source import ImageShard, make_recipe

        assert self._spec is not None
        settings = self._request.settings
        return ImageShard(files, make_recipe(self._spec, settings), settings.keep)

    def _listed(self) -> Iterable[ImageFile]:
        settings, inputs = self._request.settings, list(dict.fromkeys(self._request.inputs))
        if settings.image_column:
            from mcdcli.inputs.images.listed import ListedImages

            if young := sum(name != "-" and is_young(os.stat(name), self._settle) for name in inputs):
                self.waiting += young
                return []
            return _each_once(ListedImages(inputs, settings, settings.keep), "give each row an id of its own")
        files = self._walk(inputs) if settings.id_root else self._rooted(inputs)
        return _each_once(files, "add --id-root and --rescore") if len(inputs) > 1 else files

    def _rooted(self, inputs: list[str]) -> Iterator[ImageFile]:
        roots = Roots(self._ledger.fact("roots") or [], self._request)
        for name in inputs:
            yield from roots.rename(name, self._walk([name])) if os.path.isdir(name) else [roots.file(name)]
        self._ledger.set_fact("roots", roots.known)

    def _walk(self, inputs: list[str]) -> Iterator[ImageFile]:
        request = self._request
        listing = ImageListing(inputs, request.settings, request.written, folder_faults=True, quiet=True)
        yield from listing
        self._remarks += listing.remarks()


def _status(file: ImageFile) -> os.stat_result | None:
    try:
        return os.stat(file.path)
    except (OSError, ValueError):
        return None


def _exists(path: str) -> bool:
    """True where that cannot be told, as in a folder that may be listed but not entered."""
    try:
        os.lstat(path)
    except (OSError, ValueError) as error:
        return not isinstance(error, FileNotFoundError)
    return True


def _stamp(file: ImageFile, status: os.stat_result | None) -> int:
    stamp = stamp_of(status) if status and not file.fault else _MISSING
    return stamp ^ zlib.crc32(repr(file.kept).encode()) if file.kept else stamp


def _each_once(files: Iterable[ImageFile], remedy: str) -> Iterator[ImageFile]:
    """Inputs may overlap, but two files under one id would supersede each other in every run."""
    paths: dict[str, str] = {}
    for file in files:
        if file.id not in paths:
            paths[file.id] = file.path
            yield file
        elif os.path.realpath(paths[file.id]) != os.path.realpath(file.path):
            raise UsageError(f"{paths[file.id]} and {file.path} would both have the id {file.id}; {remedy}.")
