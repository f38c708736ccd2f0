"""A policy's checks: read from their files, and made part of the referral rule."""

import hashlib
import io
from collections.abc import Iterator

import numpy as np

from mcdcli.checks.check import Check
from mcdcli.checks.registry import all_checks
from mcdcli.errors import McdcliError, UsageError
from mcdcli.records import Array, Readout
from mcdcli.sampling.referral import Gate, Rule, make_rule
from mcdcli.settings import Policy, Settings
from mcdcli.settings.policy import StoredCheck


def load_checks(policy: Policy | None) -> list[Check]:
    return [check.load(stored, _arrays(stored)) for check, stored in _named_by(policy)]


def rule_of(readout: Readout, settings: Settings) -> Rule:
    return make_rule(readout, settings, [_gate(*each) for each in _named_by(settings.policy)])


def _gate(check: type[Check], stored: StoredCheck) -> Gate:
    return Gate(
        f"{check.name} > {stored.limit:g}",
        lambda figures: check.causes(stored, figures.checks[check.name]),
        lambda figures: {check.name: figures.checks[check.name]},
    )


def _named_by(policy: Policy | None) -> Iterator[tuple[type[Check], StoredCheck]]:
    stored, known = policy.checks if policy else {}, all_checks()
    for name in stored.keys() - known.keys():
        raise UsageError(f"The policy has a check, {name}, that this mcdcli lacks; upgrade mcdcli.")
    return ((check, stored[name]) for name, check in known.items() if name in stored)


def _arrays(stored: StoredCheck) -> dict[str, Array]:
    if (file := stored.file) is None:
        return {}
    remedy = "Put the file that calibrate wrote beside the policy, or run mcdcli calibrate again."
    try:
        data = file.read_bytes()
    except OSError as error:
        raise McdcliError(
            f"The policy needs {file}, which cannot be read: {error.strerror}. {remedy}"
        ) from error
    if hashlib.sha256(data).hexdigest() != stored.hash:
        raise McdcliError(f"{file} is not the file that the policy was made with. {remedy}")
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return dict(arrays)
