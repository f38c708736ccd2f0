"""The flags of `adapt`, beside the settings."""

from dataclasses import dataclass
from typing import Any

from mcdcli.labels.options import LabelOptions
from mcdcli.settings import values as v
from mcdcli.settings.options import declare

MOST_SET_ASIDE = 2000


def _share_below_one(value: Any) -> float:
    if not 0 <= v.number(value) < 1:
        raise ValueError(f"takes a share from 0 to below 1, not {value}")
    return v.number(value)


# fmt: off
@dataclass(frozen=True)
class AdaptOptions(LabelOptions):
    set_aside: float | None = declare(
        "Labels", None, _share_below_one, "SHARE",
        "The share of the randomly drawn labels to keep for calibrate, and not to learn from. "
        f"Default: a half, and at most {MOST_SET_ASIDE:,}.")
# fmt: on
