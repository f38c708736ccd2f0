"""The flags that say how masks are read and judged."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from mcdcli.labels.options import LabelOptions
from mcdcli.settings import values as v
from mcdcli.settings.options import declare

USUAL_MIN_DICE = 0.7
COLOUR = 1 << 40  # added to 0xRRGGBB, which tells it from any number that a mask may hold

_masks = partial(declare, "Masks")


def _stored(value: Any) -> int:
    text = str(value).strip()
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return COLOUR + int(text[1:], 16)
    if not re.fullmatch(r"-?[0-9]{1,10}", text):
        raise ValueError(f"takes whole numbers, or colours such as '#ff0000', not {value!r}")
    return int(text)


def _ignored(value: Any) -> tuple[int, ...]:
    return () if isinstance(value, str) and value.strip().lower() == "none" else v.commas(_stored)(value)


# fmt: off
@dataclass(frozen=True)
class MaskOptions(LabelOptions):
    min_dice: float | None = _masks(
        None, v.share, "D", f"An image whose Dice is below this is a mistake. Default: {USUAL_MIN_DICE}.")
    mask_values: tuple[int, ...] = _masks(
        (), v.commas(_stored), "V,...",
        "What the masks hold for each class, in the model's order: numbers, or colours such as '#ff0000'. "
        "Default: 0, 1, ...; or 0 and 255.")
    mask_ignore: tuple[int, ...] | None = _masks(
        None, _ignored, "V,...",
        "Pixels with these values do not count; or none. Default: 255, unless it is foreground.")
    mask_orientation: str | None = _masks(
        None, v.choice("upright", "stored"), "HOW",
        "Where EXIF turns a picture: its mask is upright, or lies as the picture is stored. Default: by its shape.")
# fmt: on
