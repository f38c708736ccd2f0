"""Tensors that a caller has prepared, as items: with the cells, pictures and doubts that the input checks look at."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mcdcli.checks.quality import Quality
from mcdcli.inputs.arrays.items import with_levels
from mcdcli.inputs.binding.binder import Binder
from mcdcli.inputs.encoders.arrays import ArrayEncoder, may_be_picture
from mcdcli.inputs.encoders.pixels import make_image_encoder
from mcdcli.inputs.encoders.rows import make_row_encoder
from mcdcli.inputs.findings import merged_doubts
from mcdcli.inputs.images.beside_columns import picture_input
from mcdcli.inputs.images.fitting import GREY_SIDE
from mcdcli.inputs.tables.typed.table import FrameTable
from mcdcli.records import Array, InputSpec, Items, Tensors
from mcdcli.settings import Settings


def items_of(x: Tensors, specs: Sequence[InputSpec], settings: Settings) -> Items:
    """Undo the scaling, as far as the policy's checks need it."""
    checks = settings.policy.checks if settings.policy else {}
    specs = [replace(spec, shape=shape, width=None) for spec, shape in zip(specs, x.shapes, strict=True)]
    doubts = merged_doubts(
        ArrayEncoder(spec, shape, spec.dtype, settings.missing).doubts(values)
        for spec, shape, values in zip(specs, x.shapes, x.arrays, strict=True)
    )
    items = Items(pa.nulls(len(x)), x, doubts=doubts)
    picture = None
    if "quality" in checks or (settings.image_column and checks):
        picture = _picture_among(specs, settings)
    if picture and "quality" in checks:
        items = _with_pictures(items, picture, Quality(checks["quality"]), settings)
    if "range" in checks:
        items = replace(items, cells=_cells(x, [each for each in specs if each is not picture], settings))
    return items


def _picture_among(specs: Sequence[InputSpec], settings: Settings) -> InputSpec:
    if len(specs) > 1 and settings.image_column:
        return picture_input(specs, settings)
    shaped = [each for each in specs if may_be_picture(tuple(side or 0 for side in each.shape or ()))]
    return max(shaped or specs, key=lambda each: len(each.shape or ()))


def _with_pictures(items: Items, spec: InputSpec, quality: Quality, settings: Settings) -> Items:
    """The limits hold only for a picture that is framed and sized as those were that they were learnt from."""
    encoder = make_image_encoder(spec, replace(settings, scaler=None))
    items = with_levels(items, encoder.decode(items.x.named[spec.name]), greys=True)
    is_whole = settings.resize == "stretch" or (max(encoder.size) < GREY_SIDE and not settings.resize_to)
    if is_whole and all(quality.was_measured_at(grey.shape) for grey in items.greys or ()):
        return items
    return replace(items, greys=None)


def _cells(x: Tensors, specs: Sequence[InputSpec], settings: Settings) -> Array:
    """(B, F), with NaN for categories and texts."""
    is_plain = not (settings.categories or settings.scaler or settings.text_column)
    if len(x.named) == 1 and is_plain and len(settings.features) == math.prod(x.shapes[0]):
        return make_row_encoder(x.shapes[0], specs[0], settings, ()).decode(x.arrays[0])
    # The policy's features, as the header of a table with no rows.
    names = dict.fromkeys(filter(None, (*settings.features, settings.text_column)))
    header = pa.table({name: pa.array([], pa.float64()) for name in names})
    binder = Binder(specs, settings, (), beside_picture=len(specs) < len(x.named))
    binder.bind(FrameTable(header, "the policy", settings), None)
    assert binder.feeding is not None
    cells = np.full((len(x), len(binder.feeding.features)), np.nan)
    for feed in binder.feeding.feeds:
        if feed.encoder:
            cells[:, feed.features] = feed.encoder.decode(x.named[feed.spec.name])
    cells[:, list(binder.feeding.vocabularies)] = np.nan
    return cells
