"""How a picture becomes the model's input: settled once, from the model and the settings."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mcdcli.errors import PictureFlagError, UsageError
from mcdcli.inputs.encoding.options import InputOptions
from mcdcli.settings import Settings
from mcdcli.settings.policy import CUDA
from mcdcli.types import Array, InputSpec, Shape

_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_BLOCK_VALUES = 1 << 19  # scaled at a time, so that they stay in the processor's cache
PIXELS_REQUIRED = (
    "Say how the model's images were scaled in training, since a wrong guess gives confident nonsense:\n"
    "  --pixels unit      0..1     torchvision's ToTensor alone; Keras with rescale=1/255\n"
    "  --pixels imagenet           torchvision's and most of timm's pretrained models\n"
    "  --pixels signed    -1..1    Keras's MobileNet, Inception and Xception; many ViTs\n"
    "  --pixels raw       0..255   Keras's EfficientNet, models with a Rescaling layer; CNTK\n"
    "or give Normalize's figures with --input-mean and --input-std."
)
SIZE_REQUIRED = (
    "The model does not say what image size it takes; add the one it was trained on, "
    "such as --size 224 or --size 48x192 (height first)."
)

Sides = tuple[int | None, ...]  # None where the model leaves one open


@dataclass(frozen=True)
class ImageEncoder:
    """Scales pictures of the model's size, and says how to bring others to it."""

    input: str  # the model's, by name
    item_shape: Shape
    size: tuple[int, int]  # height, width
    channels: int
    channels_first: bool
    dtype: str
    divisor: float  # a value is (level / divisor - mean) / std
    mean: tuple[float, ...]  # per channel, in the model's order
    std: tuple[float, ...]
    bgr: bool
    settings: Settings  # for how to decode and resize

    @property
    def takes_fractions(self) -> bool:
        return np.dtype(self.dtype).kind == "f"

    @property
    def picture_shape(self) -> Shape:
        """Return (C, H, W) or (H, W, C), whichever order the model's values are in."""
        return (self.channels, *self.size) if self.channels_first else (*self.size, self.channels)

    def encode(self, levels: Array) -> Array:
        """Turn (G, H, W, C) RGB levels into (G, *item_shape), in the steps of ToTensor and Normalize."""
        if self.bgr:
            levels = levels[..., [2, 1, 0, *range(3, self.channels)]]
        if self.channels_first:
            levels = levels.transpose(0, 3, 1, 2)
        x: Array = np.empty(levels.shape, np.float64 if self.dtype == "float64" else np.float32)
        mean = self.per_value(self.mean).astype(x.dtype) if any(self.mean) else None
        std = self.per_value(self.std).astype(x.dtype) if set(self.std) != {1} else None
        step = max(_BLOCK_VALUES // math.prod(self.item_shape), 1)
        for start in range(0, len(x), step):
            block = x[start : start + step]
            block[...] = levels[start : start + step]
            if self.divisor != 1:
                block /= self.divisor
            if mean is not None:
                block -= mean
            if std is not None:
                block /= std
        return x.astype(self.dtype, copy=False).reshape(len(x), *self.item_shape)

    def decode(self, x: Array) -> Array:
        """Turn (G, *item_shape) back into (G, H, W, C) uint8."""
        x = x.reshape(len(x), *self.picture_shape)
        levels = (x * self.per_value(self.std) + self.per_value(self.mean)) * self.divisor
        if self.channels_first:
            levels = levels.transpose(0, 2, 3, 1)
        if self.bgr:
            levels = levels[..., [2, 1, 0, *range(3, self.channels)]]
        return np.asarray(np.rint(np.nan_to_num(levels)).clip(0, 255), np.uint8)

    def per_value(self, figures: tuple[float, ...]) -> Array:
        """Shape per-channel figures to broadcast over one picture."""
        if self.channels_first:
            return np.array(figures).reshape(-1, 1, 1)
        return np.tile(figures, (self.size[1], 1))  # whole rows, so that NumPy's inner loop is long


def make_image_encoder(spec: InputSpec, settings: Settings) -> ImageEncoder:
    """Make the encoder of a picture for which all of the settings are meant."""
    refuse_scaler(settings)
    return encoder_for_pictures(spec, InputOptions.of(settings), settings)


def refuse_scaler(settings: Settings) -> None:
    if settings.scaler:
        raise UsageError(
            "--scaler is for tables; scale images with --pixels, or --input-mean and --input-std."
        )


def encoder_for_pictures(spec: InputSpec, options: InputOptions, settings: Settings) -> ImageEncoder:
    """Settle a picture's size, channels and scaling, or refuse options that do not suit the model."""
    item_shape, size, channels, channels_first = _geometry(spec, options)
    if options.bgr and channels < 3:
        raise UsageError("--bgr needs a colour model, and this one takes grey images; remove it.")
    if settings.resize_to and settings.resize_to < min(size):
        raise UsageError(f"--resize-to {settings.resize_to} is less than the crop, {min(size)}; raise it.")
    _check_reading(channels, settings)
    dtype = input_dtype(spec)
    scaling = _scaling(channels, dtype, options)
    # Every shard carries these to a worker.
    lean = replace(settings, policy=None, layers={}, held_decoder=CUDA if settings.decodes_on_cuda else "cpu")
    return ImageEncoder(
        spec.name, item_shape, size, channels, channels_first, dtype, *scaling, options.bgr, lean
    )


def _check_reading(channels: int, settings: Settings) -> None:
    count = len(settings.bands)
    if count and count != channels and {count, channels} != {1, 3}:  # grey and colour convert
        raise UsageError(f"--bands names {count}, but the model takes {channels}; name one for each channel.")
    if settings.alpha and count:
        raise UsageError(
            "--bands already says which bands are used, and none is transparency; remove --alpha."
        )
    if settings.alpha and channels in (2, 4):
        raise UsageError(
            f"The model takes {channels} channels, so it gets the last as it is; remove --alpha."
        )
    if settings.fast_decode and settings.interpolation.startswith(("opencv", "tensorflow")):
        raise UsageError(
            f"--fast-decode smooths a picture, which --interpolation {settings.interpolation} must get whole; "
            "remove --fast-decode."
        )


def input_dtype(spec: InputSpec) -> str:
    """Return the NumPy type of an input's tensor."""
    return spec.dtype if spec.dtype in np.sctypeDict and spec.dtype != "bfloat16" else "float32"


def spelled(shape: Sides) -> str:
    """Spell a shape as 3x?x224."""
    return "x".join("?" if side is None else str(side) for side in shape) or "1"


def _geometry(spec: InputSpec, options: InputOptions) -> tuple[Shape, tuple[int, int], int, bool]:
    """Return the item's shape, the picture's size, its channels, and whether they come first."""
    shape = spec.shape
    if shape is None:
        shape = _assumed_shape(spec.width, options)
    lead: Shape = ()
    while len(shape) > 3 and shape[0] == 1:
        lead, shape = (*lead, 1), shape[1:]
    if len(shape) == 1:
        return _flat_geometry(shape[0], options)
    if len(shape) == 2:
        size = _size((shape[0], shape[1]), options)
        return size, size, _channels(1, options), True
    if len(shape) != 3:
        raise UsageError(
            f"The model takes items shaped {spelled(shape)}, which is no picture; give it a table of numbers."
        )
    first = _channels_first(shape, options)
    channels = _channels(shape[0] if first else shape[2], options)
    size = _size((shape[1], shape[2]) if first else (shape[0], shape[1]), options)
    return lead + ((channels, *size) if first else (*size, channels)), size, channels, first


def _assumed_shape(width: int | None, options: InputOptions) -> Sides:
    """Guess the shape of an input that states none. A linear first layer takes pictures flat, or their rows."""
    if width and (options.size is None or width % math.prod(options.size) == 0):
        return (width,)
    if width and options.size and options.size[1] == width and not options.channels:
        return options.size
    return (None, None, None)


def _channels_first(shape: Sides, options: InputOptions) -> bool:
    if options.layout:
        return options.layout == "nchw"
    possible = (options.channels,) if options.channels else (1, 2, 3, 4)
    if len(options.bands) > 4:
        possible = (len(options.bands),)
    first, last = shape[0] in possible, shape[2] in possible
    if first and last:
        raise UsageError(
            f"The model takes {spelled(shape)}, where channels could be first or last; "
            "add --layout nchw or --layout nhwc."
        )
    if first or last:
        return first
    if None in (shape[0], shape[2]):
        return shape[0] is None
    return (shape[0] or 0) <= (shape[2] or 0)


def _channels(declared: int | None, options: InputOptions) -> int:
    if declared and declared > 4 and not options.bands:
        raise UsageError(
            f"The model would take {declared} channels, and an ordinary picture has at most 4. "
            "For multi-band TIFFs, name that many with --bands; else check --layout, or give it a table."
        )
    if declared and options.channels not in (None, declared):
        raise UsageError(f"--channels is {options.channels}, but the model takes {declared}; remove it.")
    return declared or options.channels or (len(options.bands) if len(options.bands) > 1 else 3)


def _size(declared: Sides, options: InputOptions) -> tuple[int, int]:
    if options.size is None:
        if declared[0] is None or declared[1] is None:
            raise PictureFlagError(SIZE_REQUIRED)
        return declared[0], declared[1]
    if any(side not in (None, given) for side, given in zip(declared, options.size, strict=True)):
        raise UsageError(
            f"--size is {spelled(options.size)}, but the model takes {spelled(declared)}; make them agree."
        )
    return options.size


def _flat_geometry(count: int | None, options: InputOptions) -> tuple[Shape, tuple[int, int], int, bool]:
    size = options.size
    if count is None:
        size = _size((None, None), options)
        count = math.prod(size) * (options.channels or 3)
    for channels in (options.channels,) if options.channels else (1, 3, 4, 2) if size else (1, 3):
        side = math.isqrt(count // channels)
        # A model of 9 or 16 features is far likelier meant for a table than for tiny pictures.
        height, width = size or ((side, side) if side >= 8 else (0, 0))
        if height * width * channels != count:
            continue
        if channels > 1 and not options.layout:
            raise UsageError(
                f"The model takes {count:,} values in a row. Say how the picture was flattened: "
                "--layout nchw (plane by plane: PyTorch) or --layout nhwc (pixel by pixel: Keras)."
            )
        return (count,), (height, width), channels, options.layout != "nhwc"
    raise UsageError(
        f"The model takes {count:,} values in a row. Give it a table, or for flattened pictures a --size "
        "and --channels whose product is that number."
    )


def _scaling(
    channels: int, dtype: str, options: InputOptions
) -> tuple[float, tuple[float, ...], tuple[float, ...]]:
    """Return the divisor, and each channel's mean and std."""
    pixels, mean, std = options.pixels, options.input_mean, options.input_std
    if np.dtype(dtype).kind != "f":
        if pixels not in (None, "raw") or mean or std or dtype in ("int8", "bool"):
            raise UsageError(
                f"The model takes {dtype} values, which can hold only unscaled levels of 0..255. "
                "Remove --pixels, --input-mean and --input-std, or use a model with a float input."
            )
        pixels = "raw"
    if pixels is None and not mean:
        raise PictureFlagError(PIXELS_REQUIRED)
    if pixels in ("signed", "imagenet") and (mean or std):
        raise UsageError(
            f"--pixels {pixels} has a mean and std of its own; with --input-mean and --input-std "
            "use --pixels unit."
        )
    if any(mean) and (max(mean) > 1) != (pixels == "raw"):
        raise UsageError(
            "--input-mean is on the scale 0..1, or on 0..255 with --pixels raw, and these figures suit the "
            f"other; use --pixels {'unit' if pixels == 'raw' else 'raw'}, or rescale them."
        )
    if pixels == "signed":
        mean = std = (0.5,)
    if pixels == "imagenet":
        if channels != 3:
            raise UsageError(
                f"--pixels imagenet needs 3 channels, not {channels}; give --input-mean and --input-std."
            )
        mean, std = (figures[::-1] if options.bgr else figures for figures in _IMAGENET)
    return (
        1 if pixels == "raw" else 255,
        one_each(mean or (0,), channels, "--input-mean", "channel"),
        one_each(std or (1,), channels, "--input-std", "channel"),
    )


def one_each(figures: tuple[float, ...], count: int, flag: str, what: str) -> tuple[float, ...]:
    """Repeat a single figure `count` times, and refuse any other count."""
    if len(figures) not in (1, count):
        raise UsageError(f"{flag} has {len(figures)} values; give one, or one per {what} ({count}).")
    return figures * (count // len(figures))
