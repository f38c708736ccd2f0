"""A picture's regions, each removed by giving its pixels the median of their surroundings.

One flat colour would add edges of its own, such as at the rim of a retina, and a model reacts most to those.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.inputs.encoding.pixels import ImageEncoder
from mcdcli.inputs.file_types import ARRAY_SUFFIXES, suffix_of
from mcdcli.inputs.images.listed import ListedImages
from mcdcli.inputs.images.source import image_shard
from mcdcli.inputs.source import Opening
from mcdcli.review.occlusion.subject import Reader, Subject
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.types import Array, InputFile, Items, Tensors

REGIONS = 64  # about so many to a picture
_SURROUNDINGS = np.linspace(-1, 1, 7)  # where a pixel's median is taken along each side, in regions

Span = tuple[int, int]  # of the model's pixels, along one side


def picture_reader(
    pipeline: Pipeline, ids: Sequence[str], paths: Sequence[str], listing: Path | None
) -> Reader:
    """Read pictures as `score` did. `listing` is --images, whose rows feed the further inputs of a model."""
    if any(suffix_of(path) in ARRAY_SUFFIXES for path in paths):
        raise UsageError("--explain is for pictures, tables and texts, and not for arrays; remove it.")
    opening = Opening([str(listing)], pipeline.model.specs, pipeline.settings)
    rows: dict[tuple[str, str], Items | None] = {}
    if has_rows := len(opening.specs) > 1:
        if not (listing and listing.is_file()):
            raise UsageError(
                "The model takes columns beside the picture, so --explain needs the table that score was given; "
                "name it with --images and --image-column."
            )
        rows = {(file.id, file.path): file.row for file in ListedImages(opening) if not file.fault}
    empty = image_shard([], opening)

    def read(at: int) -> Subject | None:
        row = rows.get((ids[at], paths[at]))
        if has_rows and row is None:
            return None
        items = replace(empty, files=[InputFile(ids[at], paths[at], row=row)]).load()
        return None if items.faults else _subject(items, empty.encoder)

    return read


def _subject(items: Items, encoder: ImageEncoder) -> Subject:
    """Lay a grid over the part of the model's input that shows the picture, which leaves out any padding."""
    assert items.placements is not None
    source, scaled, margin, frame = items.placements[0].T  # each for the height and the width
    first, last = np.maximum(-margin, 0), np.minimum(scaled - margin, frame)
    seen = list(zip(first.tolist(), last.tolist(), strict=True))
    sides = (last - first) * source / scaled
    counts = sides / math.sqrt(sides.prod() / REGIONS)  # so that they are square in the picture that is shown
    cells = list(product(*map(_spans, seen, counts)))

    def pixels(x: Array) -> Array:
        """Return a view (H, W, C) of one item's tensor."""
        picture = x.reshape(encoder.picture_shape)
        return np.moveaxis(picture, 0, -1) if encoder.channels_first else picture

    def box(spans: Sequence[Span]) -> list[float]:
        """Return the left, top, right and bottom, as shares of the upright picture."""
        return list(((np.transpose(spans) + margin) / scaled)[:, ::-1].round(4).ravel().tolist())

    def without(parts: range) -> tuple[Tensors, Array]:
        copies = items.x[np.zeros(len(parts), np.intp)]
        for copy, part in zip(copies.named[encoder.input], parts, strict=True):
            down, across = map(_around, cells[part], seen)
            picture, (rows, columns) = pixels(copy), cells[part]
            around = picture[down[:, None, :, None], across[None, :, None, :]]
            picture[slice(*rows), slice(*columns)] = np.median(around, axis=(2, 3))
        return copies, np.array(parts)

    about = {"seen": box(seen), "shape": source[1] / source[0], "beside": len(items.x.named) > 1}
    return Subject(items.x, [{"box": box(cell)} for cell in cells], without, about)


def _spans(whole: Span, count: float) -> list[Span]:
    edges = np.linspace(*whole, min(max(round(count), 1), REGIONS) + 1).round().astype(int)
    return list(pairwise(np.unique(edges).tolist()))


def _around(span: Span, whole: Span) -> Array:
    """Return for each pixel of a span those that stand for its surroundings, up to the picture's edge."""
    steps = (_SURROUNDINGS * (span[1] - span[0])).round().astype(int)
    return np.asarray((np.arange(*span)[:, None] + steps).clip(whole[0], whole[1] - 1))
