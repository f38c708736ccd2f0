"""The checks that exist, and the flags of `calibrate` that ask for them. Light, for the sake of --help."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mcdcli.settings import values as v
from mcdcli.settings.options import declare

if TYPE_CHECKING:
    from mcdcli.checks.check import Check


@dataclass(frozen=True)
class CheckFlags:
    novelty: float | None = declare(
        "Target", None, v.fraction, "RATE",
        "Also refer what lies further out than all but this share of ordinary items.")  # fmt: skip


def all_checks() -> "dict[str, type[Check]]":
    """By name, in the order in which their reasons rank."""
    from mcdcli.checks.novelty import Novelty

    return {check.name: check for check in (Novelty,)}
