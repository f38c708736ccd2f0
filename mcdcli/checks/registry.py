"""The checks that exist, the flags of `calibrate` that ask for them, and those that a policy holds.

--help imports this module, so whatever needs NumPy is imported where it is used.
"""

from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from mcdcli.errors import UsageError
from mcdcli.settings import Policy, Settings
from mcdcli.settings import values as v
from mcdcli.settings.options import declare
from mcdcli.settings.policy import StoredCheck
from mcdcli.tasks import Task

if TYPE_CHECKING:
    from mcdcli.checks.check import Check, InputCheck, Reason
    from mcdcli.sampling.referral import Rule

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


def _checks() -> "tuple[type[InputCheck | Check], ...]":
    """List every check, in the order in which their reasons rank."""
    from mcdcli.checks.novelty import Novelty
    from mcdcli.checks.quality import Quality
    from mcdcli.checks.ranges import Ranges
    from mcdcli.checks.second_opinion import SecondOpinion

    return Quality, Ranges, Novelty, SecondOpinion


@cache
def all_checks() -> "dict[str, type[Check]]":
    """Return by name the checks that measure what the model computed."""
    from mcdcli.checks.check import Check

    return {check.name: check for check in _checks() if issubclass(check, Check)}


@cache
def input_checks() -> "dict[str, type[InputCheck]]":
    """Return by name the checks that look at the items alone."""
    from mcdcli.checks.check import InputCheck

    return {check.name: check for check in _checks() if issubclass(check, InputCheck)}


def input_reasons() -> "dict[str, type[Reason]]":
    """Return every reason that a `Finding` can have, in order of rank."""
    from mcdcli.checks.check import Partial

    return {**input_checks(), Partial.name: Partial}


def load_checks(policy: Policy | None) -> "list[Check]":
    """Read a policy's model checks from their files."""
    return [check.read(stored) for check, stored in _named_by(policy)]


def load_input_checks(policy: Policy | None) -> "list[InputCheck]":
    """Return a policy's input checks, with their limits."""
    stored = policy.checks if policy else {}
    return [check(stored[name]) for name, check in input_checks().items() if name in stored]


def rule_of(task: Task, settings: Settings) -> "Rule":
    """Return the referral rule of these settings, with the limits of their policy's checks."""
    from mcdcli.sampling.referral import Gate, make_rule

    gates = [Gate(check.name, check.reason, stored.limit) for check, stored in _named_by(settings.policy)]
    return make_rule(task, settings, gates)


def _named_by(policy: Policy | None) -> "list[tuple[type[Check], StoredCheck]]":
    stored = policy.checks if policy else {}
    if unknown := stored.keys() - all_checks().keys() - input_checks().keys():
        raise UsageError(f"The policy has a check, {min(unknown)}, that this mcdcli lacks; upgrade mcdcli.")
    return [(check, stored[name]) for name, check in all_checks().items() if name in stored]
