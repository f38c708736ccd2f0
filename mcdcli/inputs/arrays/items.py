"""Blocks of stored values as items: scaled, checked, and with what the input checks look at."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from mcdcli.errors import UsageError
from mcdcli.inputs.encoders.arrays import ArrayEncoder, make_array_encoder, may_be_picture
from mcdcli.inputs.encoders.pixels import spelled
from mcdcli.inputs.findings import merged_doubts
from mcdcli.inputs.images.fitting import caption_rows, extremes_of_each, grey_copy
from mcdcli.inputs.source import Opening
from mcdcli.inputs.tables.scaler import read_scaler
from mcdcli.records import STRING, Array, Fault, InputSpec, Items, Shapes, Tensors
from mcdcli.settings import Settings
from mcdcli.settings.options import flag_of

_MOST_RANGES = 1000  # values of an item, each of which gets a range in a policy
_FOR_FILES_OF_PICTURES = ("resize", "resize_to", "interpolation", "alpha", "fast_decode", "no_exif")
_FOR_TABLES = ("features", "delimiter", "encoding", "skip_rows", "no_header", "categories", "text_column")


@dataclass(frozen=True)
class ItemMaker:
    encoders: dict[str, ArrayEncoder]  # by the model's input
    features: tuple[str, ...]  # a name for each value, where the range check applies
    resolved: dict[str, Any]
    greys: bool
    of_pictures: bool  # the policy was calibrated on pictures

    def items(
        self, ids: pa.Array, blocks: Sequence[Array], faults: dict[int, Fault], words: "Words"
    ) -> Items:
        """`blocks` are (G, *item shape) for each input, of the items that have no fault so far."""
        places = np.delete(np.arange(len(ids)), list(faults)).tolist()
        x, invalid, notes = {}, dict[int, str](), dict[int, str]()
        for at, (name, encoder) in enumerate(self.encoders.items()):
            x[name], problems, noted = encoder.encode(blocks[at])
            invalid = {row: words.about(places[row], at, each) for row, each in problems.items()} | invalid
            notes |= {places[row]: each for row, each in noted.items()}
        faults = faults | {
            places[row]: Fault("invalid", detail, content=b"".join(each[row].tobytes() for each in blocks))
            for row, detail in invalid.items()
        }
        if invalid:
            x = {name: np.delete(each, list(invalid), axis=0) for name, each in x.items()}
            blocks = [np.delete(each, list(invalid), axis=0) for each in blocks]
        notes = {at: note for at, note in notes.items() if at not in faults}
        doubts = merged_doubts(self.encoders[name].doubts(x[name]) for name in x)
        items = Items(ids, Tensors(x), dict(sorted(faults.items())), notes, doubts=doubts)
        if self.features:
            return replace(items, cells=blocks[0].reshape(len(blocks[0]), len(self.features)).astype(float))
        for encoder, values in zip(self.encoders.values(), blocks, strict=True):
            if encoder.picture:
                return self._with_pictures(items, encoder, encoder.as_pictures(values))
        return items

    def _with_pictures(self, items: Items, encoder: ArrayEncoder, values: Array) -> Items:
        """Other values than levels have no scale to judge by, and grey bytes may well be a mask."""
        always = encoder.levels or encoder.dtype == "uint8" or (self.of_pictures and values.dtype == np.uint8)
        if not (always or (values.dtype == np.uint8 and values.shape[-1] == 3)):
            return replace(items, extremes=np.tile([0, 255], (len(values), 1)))
        return with_levels(items, values.astype(np.uint8), self.greys and always)


def with_levels(items: Items, levels: Array, greys: bool) -> Items:
    """Add what the check of quality looks at, from (G, H, W, C) uint8."""
    margin = caption_rows(levels.shape[1], Image.new("1", (1, levels.shape[1])))
    extremes = extremes_of_each(levels, margin) if len(levels) else np.zeros((0, 2), np.uint8)
    return replace(
        items, pictures=levels, extremes=extremes, greys=list(map(_grey, levels)) if greys else None
    )


@dataclass(frozen=True)
class Words:
    """How a row's detail names an item and its arrays."""

    arrays: tuple[str, ...]  # for each input
    place: str = ""  # such as "item ", before its number
    first_number: int = 1

    def about(self, row: int, feed: int, problem: str) -> str:
        where = self.place and f"{self.place}{self.first_number + row}: "
        return f"{where}{self.arrays[feed]} {problem}"


def _grey(levels: Array) -> Array:
    picture = Image.fromarray(levels[..., :3] if levels.shape[-1] > 2 else levels[..., 0])
    return np.asarray(grey_copy(picture, picture))


def refuse_idle_flags(settings: Settings) -> None:
    """--bands and --levels change what the model gets, so a settings file may not hold them either."""
    for name in (*_FOR_FILES_OF_PICTURES, *_FOR_TABLES):
        if settings.origin(name) == "flag":
            raise UsageError(f"{flag_of(name)} does nothing for arrays; remove it.")
    for name in ("bands", "levels"):
        if getattr(settings, name):
            raise UsageError(f"{flag_of(name)} is for image files, and is not applied to arrays; remove it.")


def make_item_maker(opening: Opening, shapes: Shapes) -> ItemMaker:
    settings, inputs = opening.settings, list(zip(opening.specs, shapes, strict=True))
    scaler = read_scaler(settings.scaler) if settings.scaler else None
    scaling = {"input_mean": scaler.mean, "input_std": scaler.scale} if scaler else {}
    scaled = _scaled_input(inputs, settings)
    unscaled = replace(
        settings,
        pixels=settings.pixels and "raw",
        input_mean=(),
        input_std=(),
        bgr=False,
        size=None,
        channels=None,
    )
    if scaler and len(scaler.mean) != math.prod(shapes[scaled]):
        raise UsageError(
            f"--scaler names {len(scaler.mean):,} features, but an item is shaped {spelled(shapes[scaled])}; "
            "give it one row for each value."
        )
    encoders = {
        spec.name: make_array_encoder(spec, shape, settings, tuple(scaling.values()))
        if at == scaled
        else make_array_encoder(spec, shape, unscaled)
        for at, (spec, shape) in enumerate(inputs)
    }
    features = _value_names(encoders, scaler.features if scaler else settings.features)
    resolved = scaling | ({"features": features} if features else {})
    of_pictures = settings.policy is not None and "quality" in settings.policy.checks
    return ItemMaker(encoders, features, resolved, opening.greys, of_pictures)


def _scaled_input(inputs: list[tuple[InputSpec, tuple[int, ...]]], settings: Settings) -> int:
    """The place of the input that the scaling settings are about."""
    for_pictures = settings.pixels not in (None, "raw") or settings.bgr
    if len(inputs) == 1 or not (for_pictures or settings.scaler or settings.input_mean or settings.input_std):
        return 0
    floats = [at for at, (spec, _) in enumerate(inputs) if "float" in spec.dtype]
    pictures = [at for at in floats if len(inputs[at][1]) > 2 and may_be_picture(inputs[at][1])]
    found = pictures if for_pictures else floats
    if len(found) != 1:
        raise UsageError(
            "The model has several inputs, and the scaling settings do not say which of these arrays they are "
            "for. Remove --pixels, --scaler, --input-mean and --input-std, and scale the arrays before saving."
        )
    return found[0]


def _value_names(encoders: dict[str, ArrayEncoder], given: tuple[str, ...]) -> tuple[str, ...]:
    (name, encoder), count = next(iter(encoders.items())), math.prod(next(iter(encoders.values())).item_shape)
    if len(encoders) > 1 or encoder.dtype == STRING:
        return ()
    if len(given) == count:
        return given
    if encoder.picture or count > _MOST_RANGES:
        return ()
    return tuple(name + "".join(f"[{at}]" for at in index) for index in np.ndindex(encoder.item_shape))


def order_remarks(settings: Settings) -> list[str]:
    flag = "--scaler" if settings.scaler else "--features" if settings.features else None
    return [f"Arrays have no column names, so their values are taken to be in the order of {flag}."] * bool(
        flag
    )
