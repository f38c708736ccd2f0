"""Tensors that a caller has prepared, as items: with the cells, pictures and findings that the input checks look at."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mcdcli.arrow import text_array
from mcdcli.checks.quality import Quality
from mcdcli.checks.registry import input_checks
from mcdcli.inputs.encoding.arrays import findings_in
from mcdcli.inputs.encoding.categories import GAP, codes_by_feature
from mcdcli.inputs.encoding.options import InputOptions
from mcdcli.inputs.encoding.pixels import encoder_for_pictures
from mcdcli.inputs.encoding.row_setup import RowSetup
from mcdcli.inputs.encoding.rows import numeric_input
from mcdcli.inputs.encoding.shapes import may_be_picture
from mcdcli.inputs.findings import merged_findings
from mcdcli.inputs.images.measures import GREY_SIDE, with_levels
from mcdcli.inputs.images.with_columns import picture_input
from mcdcli.inputs.tables.formats.frame import FrameReader
from mcdcli.inputs.tables.table import Table
from mcdcli.settings import Settings
from mcdcli.types import Array, InputSpec, Items, Tensors


def items_of(x: Tensors, specs: Sequence[InputSpec], settings: Settings) -> Items:
    """Return tensors as items, and undo their scaling as far as the policy's checks need it."""
    checks = settings.policy.checks if settings.policy else {}
    specs = [replace(spec, shape=shape, width=None) for spec, shape in zip(specs, x.shapes, strict=True)]
    found = (
        findings_in(spec, values, settings.missing) for spec, values in zip(specs, x.arrays, strict=True)
    )
    items = Items(pa.nulls(len(x)), x, findings=merged_findings(found))
    picture = None
    if "quality" in checks or (settings.image_column and checks):
        picture = _picture_among(specs, settings)
    if picture and "quality" in checks:
        items = _with_pictures(items, picture, Quality(checks["quality"]), settings)
    if checks.keys() & input_checks().keys() - {Quality.name}:  # the others look at cells
        cells, codes = _cells(x, [each for each in specs if each is not picture], settings)
        items = replace(items, cells=cells, codes=codes)
    return items


def _picture_among(specs: Sequence[InputSpec], settings: Settings) -> InputSpec:
    if len(specs) > 1 and settings.image_column:
        return picture_input(specs, settings)
    shaped = [each for each in specs if may_be_picture(tuple(side or 0 for side in each.shape or ()))]
    return max(shaped or specs, key=lambda each: len(each.shape or ()))


def _with_pictures(items: Items, spec: InputSpec, quality: Quality, settings: Settings) -> Items:
    """Add the pictures. The limits judge only those that are framed and sized as calibration's were."""
    encoder = encoder_for_pictures(spec, InputOptions.of(settings), settings)
    items = with_levels(items, encoder.decode(items.x.named[spec.name]), greys=True)
    is_whole = settings.resize == "stretch" or (max(encoder.size) < GREY_SIDE and not settings.resize_to)
    if is_whole and all(quality.was_measured_at(grey.shape) for grey in items.greys or ()):
        return items
    return replace(items, greys=None)


def _cells(x: Tensors, specs: Sequence[InputSpec], settings: Settings) -> tuple[Array, Array | None]:
    """Return the (B, F) cells and codes that the tensors were made from, as `Items` holds them."""
    is_plain = not (settings.categories or settings.scaler or settings.text_column)
    if len(x.named) == 1 and is_plain and len(settings.features) == math.prod(x.shapes[0]):
        cells = np.empty((len(x), count := len(settings.features)))
        only = numeric_input(specs[0], x.shapes[0], range(count), InputOptions.of(settings), (), settings)
        only.decode_into(cells, x.arrays[0])
        return cells, None
    # The policy's features, as the header of a table with no rows.
    names = dict.fromkeys((*settings.features, *settings.text_columns))
    header = pa.table({name: pa.array([], pa.float64()) for name in names})
    setup = RowSetup(specs, settings, (), beside_picture=len(specs) < len(x.named))
    setup.select(Table(FrameReader(header, "the policy"), settings), None)
    assert setup.row_encoder is not None
    cells = np.full((len(x), len(setup.row_encoder.features)), np.nan)
    codes, vocabularies = {}, setup.row_encoder.vocabularies
    for each in setup.row_encoder.inputs:
        each.decode_into(cells, tensor := x.named[each.spec.name])
        for place, at in enumerate(each.features):
            if at in vocabularies and each.encoder:
                is_gap = np.isnan(cells[:, at]) | (np.rint(cells[:, at]) == vocabularies[at].gap)
                codes[at] = np.where(is_gap, GAP, np.rint(cells[:, at]))
            elif at in vocabularies:
                strings = tensor.reshape(len(x), len(each.features))[:, place]
                codes[at] = vocabularies[at].codes(text_array(map(str, strings)))
    cells[:, list(vocabularies)] = np.nan
    return cells, codes_by_feature(codes, cells.shape[1])
