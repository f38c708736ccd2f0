"""A policy's checks: read from their files, and made part of the referral rule."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from mcdcli.checks.check import Check, InputCheck
from mcdcli.checks.registry import all_checks, input_checks
from mcdcli.errors import UsageError, warn
from mcdcli.inputs.findings import foremost
from mcdcli.records import Array, Items
from mcdcli.sampling.referral import Gate, Rule, make_rule
from mcdcli.settings import Policy, Settings
from mcdcli.settings.policy import StoredCheck, StoredFile
from mcdcli.tasks import Task


def load_checks(policy: Policy | None) -> list[Check]:
    return [check.load(_arrays(stored)) for check, stored in _named_by(policy)]


def rule_of(readout: Task, settings: Settings) -> Rule:
    gates = [Gate(check.name, check.reason, stored.limit) for check, stored in _named_by(settings.policy)]
    return make_rule(readout, settings, gates)


def load_input_checks(policy: Policy | None) -> list[InputCheck]:
    stored = policy.checks if policy else {}
    return [check(stored[name]) for name, check in input_checks().items() if name in stored]


def clues_of(items: Items, checks: Sequence[InputCheck]) -> dict[str, Array]:
    """(G, F) for each check that can look at such items."""
    found = {}
    for check in checks:
        if (clues := check.clues(items)) is not None:
            found[check.name] = clues
        elif len(items) and check.name == "quality" and items.pictures is not None:
            warn(
                "These arrays were resized or cut, so the policy's limits for blur, noise and exposure cannot "
                "judge them, and its promise may not hold. Give the pictures themselves to score_inputs."
            )
        elif len(items):
            raise UsageError(
                f"The policy also refers when {check.in_words}, which these inputs cannot show, so its promise "
                "would not hold. Give inputs of the kind that it was calibrated on, or calibrate on these."
            )
    return found


def findings_on(items: Items, checks: Sequence[InputCheck], clues: Mapping[str, Array]) -> Array | None:
    """(G,): each item's first `Finding`. None if nothing looks at such items."""
    found = [_doubts_of(items)]  # first, since a wrong scale also makes a picture look blank
    found += [check.plain_findings(items) for check in input_checks().values()]
    return first_of(found + [check.findings(clues[check.name]) for check in checks if check.name in clues])


def first_of(findings: Iterable[Array | None]) -> Array | None:
    """Merge (G,) findings, so that each item keeps the one whose reason ranks highest."""
    present = [each for each in findings if each is not None]
    return reduce(_merged, present) if present else None


def _merged(first: Array, later: Array) -> Array:
    merged = first.copy()
    for row in np.flatnonzero(later).tolist():
        merged[row] = foremost(first[row], later[row])
    return merged


def _doubts_of(items: Items) -> Array | None:
    if not items.doubts:
        return None
    found = np.full(len(items.x), None)
    for row, doubt in items.doubts.items():
        found[row] = doubt
    return found


def _named_by(policy: Policy | None) -> Iterator[tuple[type[Check], StoredCheck]]:
    stored, known = policy.checks if policy else {}, all_checks()
    for name in stored.keys() - known.keys() - input_checks().keys():
        raise UsageError(f"The policy has a check, {name}, that this mcdcli lacks; upgrade mcdcli.")
    return ((check, stored[name]) for name, check in known.items() if name in stored)


def _arrays(stored: StoredCheck) -> dict[str, Array]:
    assert stored.file and stored.hash
    data = StoredFile(stored.file, stored.hash).contents()
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return dict(arrays)
