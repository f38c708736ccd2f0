"""How stored arrays become the model's input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.inputs.encoders.codes import doubt_words, doubted_values, refused_values
from mcdcli.inputs.encoders.pixels import ImageEncoder, input_dtype, make_image_encoder, one_each, spelled
from mcdcli.inputs.findings import UNKNOWN_WORDS, partly_seen
from mcdcli.inputs.text.words import unknown_to_graph
from mcdcli.records import STRING, Array, Finding, InputSpec, Shape
from mcdcli.settings import Settings

UNSCALED = (
    "holds whole levels of up to 255, as an 8-bit picture does; say how the model's pictures were scaled "
    "with --pixels unit, imagenet or signed, or take the values as they are with --pixels raw"
)
NO_LEVEL = "which is no level from 0 to 255 for --pixels to scale; --pixels raw takes values as they are"
_BRIGHT = 32  # no scaled picture holds whole numbers only, and one this high
_LEAST_SIDE, _LEAST_FLAT_SIDE = 8, 16  # smaller items are far likelier rows and windows than pictures


@dataclass(frozen=True)
class ArrayEncoder:
    spec: InputSpec
    item_shape: Shape
    dtype: str
    missing: str
    mean: Array | None = None  # each broadcasts over an item, and a value is (value - mean) / scale
    scale: Array | None = None
    picture: ImageEncoder | None = None  # where an item is one; for its sides and the order of its colours
    levels: bool = False  # all values are levels, which `picture` scales
    wary: bool = False  # nobody has said what a picture's levels would mean

    def encode(self, values: Array) -> tuple[Array, dict[int, str], dict[int, str]]:
        """(B, *item_shape) -> the same as the model takes it; and by item, what is wrong, and what to note."""
        if self.dtype == STRING:
            x = values.astype(STRING)
            empty = _firsts(np.strings.strip(x) == "")
            problems = {row: f"has an empty text{self._at(at)}" for row, at in empty.items()}
            unknown = self._unknown_words(x)
            return (x, {}, unknown | problems) if self.missing == "nan" else (x, problems, unknown)
        with np.errstate(all="ignore"):
            x, bad = self._scaled(values)
        notes = {}
        if bad.any() and self.missing != "refer" and x.dtype.kind == "f" and not self.levels:
            gaps = np.isnan(values)
            bad &= ~gaps
            x = np.where(gaps, 0, x) if self.missing == "mean" else x
            counts = gaps.reshape(len(x), -1).sum(axis=1)
            notes = {
                row: f"missing: NaN{self._at(at)}" + f", and {counts[row] - 1:,} more" * int(counts[row] > 1)
                for row, at in _firsts(gaps).items()
            }
        problems = {
            row: f"has {values[row].flat[at]:g}{self._at(at)}, which {words}"
            for row, (at, words) in refused_values(self.spec, x).items()
        }
        problems |= {row: self._complaint(values[row].flat[at], at) for row, at in _firsts(bad).items()}
        return x, problems | dict.fromkeys(np.flatnonzero(self._unscaled(values)).tolist(), UNSCALED), notes

    def doubts(self, x: Array) -> dict[int, Finding]:
        """Of encoded items: those that the model answers for, but has nothing to go by."""
        if self.dtype == STRING:
            return dict.fromkeys(self._unknown_words(x), partly_seen(UNKNOWN_WORDS))
        found = {}
        for row, at in doubted_values(self.spec, x, self.missing).items():
            name = f"{self.spec.name}{self._at(at)}"
            found[row] = Finding("range", doubt_words(name, x[row].flat[at]), [name])
        return found

    def _unknown_words(self, x: Array) -> dict[int, str]:
        found: dict[int, str] = {}
        columns = x.reshape(len(x), math.prod(self.item_shape)).T if self.spec.lexicons else ()
        for place, texts in enumerate(columns):
            found |= unknown_to_graph(texts.tolist(), self.spec, place)
        return found

    def _unscaled(self, values: Array) -> Array:
        """(B,) bool: the items that seem to be 8-bit pictures, with no word on their scaling."""
        if not self.wary or values.dtype == np.uint8 or not len(values):
            return np.full(len(values), self.wary and not self._scales_bytes)
        flat = values.reshape(len(values), -1)
        found = (flat.max(axis=1) >= _BRIGHT) & (flat.max(axis=1) <= 255) & (flat.min(axis=1) >= 0)
        found[found] = (flat[found] % 1 == 0).all(axis=1)
        return np.asarray(found)

    def as_pictures(self, values: Array) -> Array:
        """(B, *item_shape) -> (B, H, W, C)."""
        assert self.picture is not None
        size, channels = self.picture.size, self.picture.channels
        if self.picture.channels_first:
            return values.reshape(len(values), channels, *size).transpose(0, 2, 3, 1)
        return values.reshape(len(values), *size, channels)

    @property
    def _scales_bytes(self) -> bool:
        """As for image files, --input-mean alone is on the scale 0..1."""
        return self.wary and self.mean is not None

    def _scaled(self, values: Array) -> tuple[Array, Array]:
        """Also which values the model cannot take."""
        if self.levels and self.picture:
            return self.picture.encode(self.as_pictures(values)), values.astype(np.uint8) != values
        scaled = values / 255 if values.dtype == np.uint8 and self._scales_bytes else values
        if self.picture and self.picture.settings.bgr:
            scaled = self.picture.encode(self.as_pictures(scaled))
        scaled = scaled if self.mean is None else scaled - self.mean
        scaled = scaled if self.scale is None else scaled / self.scale
        x = scaled.astype(self.dtype, order="C")
        return x, ~np.isfinite(x) if x.dtype.kind == "f" else x != scaled

    def _complaint(self, value: float, at: int) -> str:
        words = f"has {value:g}{self._at(at)}"
        if not math.isfinite(value):
            return words.replace("nan", "NaN")
        if self.levels:
            return f"{words}, {NO_LEVEL}"
        return f"{words}, which does not fit the model's {self.dtype} input"

    def _at(self, place: int) -> str:
        index = ", ".join(map(str, np.unravel_index(place, self.item_shape)))
        return f" at [{index}]" if math.prod(self.item_shape) > 1 else ""


def _firsts(flags: Array) -> dict[int, int]:
    """(B, ...) -> for each item with a flag, the flat place of its first."""
    if not flags.any():
        return {}
    flat = flags.reshape(len(flags), -1)
    rows = np.flatnonzero(flat.any(axis=1))
    return dict(zip(rows.tolist(), flat[rows].argmax(axis=1).tolist(), strict=True))


def make_array_encoder(
    spec: InputSpec, shape: Shape, settings: Settings, scaler: Sequence[Sequence[float]] = ()
) -> ArrayEncoder:
    """`scaler` holds each value's mean and its scale, or nothing."""
    spec = replace(spec, shape=shape)
    plain = ArrayEncoder(spec, shape, STRING if spec.dtype == STRING else input_dtype(spec), settings.missing)
    if plain.dtype == STRING:
        return plain
    if settings.pixels not in (None, "raw"):
        if not may_be_picture(shape):
            raise UsageError(
                f"--pixels {settings.pixels} scales pictures, and the model takes items shaped {spelled(shape)}. "
                "Use --pixels raw, and scale with --input-mean and --input-std."
            )
        picture = make_image_encoder(spec, replace(settings, layout=_models_layout(spec, settings)))
        return replace(plain, picture=picture, levels=True)
    if scaler:
        return replace(plain, mean=np.reshape(scaler[0], shape), scale=np.reshape(scaler[1], shape))
    mean, scale = (
        _spread(figures, shape, flag) if figures else None
        for flag, figures in (("--input-mean", settings.input_mean), ("--input-std", settings.input_std))
    )
    wary = settings.pixels is None and np.dtype(plain.dtype).kind == "f" and _has_pictures_sides(shape)
    wary = wary and max((*settings.input_mean, *settings.input_std, 0)) <= 1
    is_picture = settings.bgr or (len(shape) > 1 and may_be_picture(shape) and _has_pictures_sides(shape))
    return replace(
        plain,
        mean=mean,
        scale=scale,
        picture=picture_encoder(spec, settings) if is_picture else None,
        wary=wary,
    )


def picture_encoder(spec: InputSpec, settings: Settings) -> ImageEncoder:
    """One that scales nothing."""
    layout = _models_layout(spec, settings)
    raw = replace(settings, pixels="raw", input_mean=(), input_std=(), scaler=None, layout=layout)
    return make_image_encoder(replace(spec, dtype="float32"), raw)


def may_be_picture(shape: Shape) -> bool:
    if len(shape) < 3:
        return len(shape) == 2 or math.prod(shape) >= _LEAST_SIDE**2
    return math.prod(shape[:-3]) == 1 and min(shape[-3], shape[-1]) <= 4


def _has_pictures_sides(shape: Shape) -> bool:
    if len(shape) == 1:
        planes = (shape[0] // channels for channels in (1, 3) if shape[0] % channels == 0)
        return any(math.isqrt(each) ** 2 == each >= _LEAST_FLAT_SIDE**2 for each in planes)
    return sum(side >= _LEAST_SIDE for side in shape) >= 2


def _models_layout(spec: InputSpec, settings: Settings) -> str | None:
    """For arrays --layout tells how they are stored, and is the model's only where that is open."""
    if spec.channels_first:
        return "nchw"
    shape = spec.shape or ()
    is_plain = len(shape) >= 3 and (shape[-3] in range(1, 5)) != (shape[-1] in range(1, 5))
    return None if is_plain else settings.layout


def _spread(figures: tuple[float, ...], shape: Shape, flag: str) -> Array:
    """One figure for all, one for each value, or one for each step of the only axis of that length."""
    axes = [at for at, side in enumerate(shape) if side == len(figures)]
    if len(figures) == 1 or len(axes) == 1:
        return np.reshape(figures, [-1 if [at] == axes else 1 for at in range(len(shape))])
    return np.reshape(one_each(figures, math.prod(shape), flag, "value of an item"), shape)
