"""The checks that exist, and the flags of `calibrate` that ask for them. Light, for the sake of --help."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from mcdcli.settings import values as v
from mcdcli.settings.options import declare

if TYPE_CHECKING:
    from mcdcli.checks.check import Check, InputCheck
    from mcdcli.checks.partial import Partial

USUAL_INPUT_RATE = 0.02
_check = partial(declare, "Checks")


def _small_share(value: Any) -> float:
    if not 0 <= v.number(value) <= 0.25:
        raise ValueError(f"takes a share from 0 to 0.25, not {value}")
    return v.number(value)


# fmt: off
@dataclass(frozen=True)
class CheckFlags:
    input_checks: float | None = _check(
        None, _small_share, "RATE",
        "The share of ordinary items that may be referred for a picture's quality or a column's range. "
        f"0 turns that off. Default: {USUAL_INPUT_RATE}, and at most a quarter of --refer-rate.")
    novelty: float | None = _check(
        None, v.fraction, "RATE", "Also refer what lies further out than all but this share of ordinary items.")
    second_opinion: bool = _check(
        False, v.switch, "", "Learn from the labels where this model goes wrong, as the measure risk.")
# fmt: on


def all_checks() -> "dict[str, type[Check]]":
    """By name, in the order in which their reasons rank."""
    from mcdcli.checks.novelty import Novelty
    from mcdcli.checks.second_opinion import SecondOpinion

    return {check.name: check for check in (Novelty, SecondOpinion)}


def input_checks() -> "dict[str, type[InputCheck]]":
    """Likewise. Their reasons rank above the others'."""
    from mcdcli.checks.quality import Quality
    from mcdcli.checks.ranges import Ranges

    return {check.name: check for check in (Quality, Ranges)}


def input_reasons() -> "dict[str, type[InputCheck] | type[Partial]]":
    """Every reason that a `Finding` can have, in order of rank, with its `advice` and its `alarm`."""
    from mcdcli.checks.partial import Partial

    return {**input_checks(), Partial.name: Partial}
