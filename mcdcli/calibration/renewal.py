"""Calibrating from an earlier policy repeats what that was asked for, below the flags of this run."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from mcdcli.calibration.targets import Target
from mcdcli.checks.check import Check
from mcdcli.checks.registry import all_checks
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.settings import Policy, Settings
from mcdcli.settings.options import declarations_of, flag_of, options_of, parsed
from mcdcli.settings.promises import TARGETS, UNPROMISED_RATE

_RISKS = {"max_error", "max_miss"}  # the only targets that go together


def target_of(flags: Mapping[str, Any], earlier: Policy | None, writes: bool = True) -> Target:
    """Return what the flags ask for, with all of the earlier policy's that they neither replace nor drop.

    A run that `writes` no policy lists the choices, and gets the target of their first row.
    """
    declared = declarations_of(Target)
    # Scripts pass an empty variable for a flag that they do not need.
    given = {name: flags[name] for name in declared if flags.get(name) is not None}
    given = {name: value for name, value in given.items() if (name, str(value)) != ("group", "")}
    if not writes:
        if given.keys() & TARGETS:
            raise UsageError(
                "calibrate needs -o FILE, such as -o policy.toml, for the policy. To see the choices instead, "
                "leave out the target."
            )
        given["refer_rate"] = 0
    without = parsed(declared["without"], given.get("without", ()), "--without")
    if without and earlier is None:
        raise UsageError(
            "--without drops a part of an earlier policy; name that with --config, or remove it."
        )
    if both := given.keys() & without:
        raise UsageError(f"--without drops what {flag_of(min(both))} asks for; remove one of them.")
    if found := _found_at_workload(earlier) & set(without):
        raise UsageError(
            f"--without cannot drop {flag_of(min(found)).removeprefix('--')} from this policy, since --refer-rate "
            "promises whatever its labels show. Remove it, and give another target if you want one; --refer-rate "
            "with no --labels promises the share referred alone."
        )
    kept = {name: value for name, value in _asked_of(earlier).items() if name not in (*given, *without)}
    kept = {
        name: value for name, value in kept.items() if name not in _displaced(given, kept, _asked_of(earlier))
    }
    for check in _checks_of(earlier):
        if check.flag not in (*given, *kept, *without):
            flag = flag_of(check.flag)
            raise UsageError(
                f"The earlier policy has the check {check.name}, and does not say how it was asked for. Give "
                f"{flag} {declared[check.flag].metavar} again, or --without {flag.removeprefix('--')}."
            )
    words = tuple(_as_typed(name, value) for name, value in kept.items() if value != getattr(Target, name))
    with naming_kept(words):
        return replace(options_of(Target, kept | given), kept=words)


def without_dropped(settings: Settings, target: Target) -> Settings:
    """Remove from the earlier policy's settings a threshold that is found anew, and cases that are dropped."""
    if settings.superseded and (not target.coverage or "risk" in dict(settings.threshold or ())):
        settings = replace(settings, threshold=None)
    if "cases" not in target.without:
        return settings
    if any(settings.layers.get("flag", {}).get(name) for name in ("case", "case_pattern")):
        raise UsageError("--without cases drops what --case and --case-pattern name; remove one of them.")
    return replace(settings, case=None, case_pattern=None)


def check_without_labels(earlier: Policy | None, target: Target) -> None:
    """Let a renewal lose the promise about mistakes only if its own flag asks for the share referred."""
    if not _found_at_workload(earlier):
        return
    lost = "The earlier policy also limits the mistakes among the items that are not referred"
    if any(each.startswith("--refer-rate ") for each in target.kept):
        raise UsageError(
            f"{lost}, and renewing that needs --labels. For a promise about the share referred alone, give "
            f"--refer-rate {target.refer_rate:g}."
        )
    warn(f"{lost}. Without --labels, the new one does not.")


@contextmanager
def naming_kept(kept: tuple[str, ...]) -> Iterator[None]:
    """Add the kept flags to any refusal, since it may be about one that the user never typed."""
    try:
        yield
    except McdcliError as error:
        if kept:
            gap = "\n" if "\n" in str(error) else " "  # its last line may be a command to paste
            error.args = (f"{error}{gap}{kept_note(kept)}",)
        raise


def kept_note(kept: tuple[str, ...]) -> str:
    return f"Kept from the earlier policy: {' '.join(kept)}. A flag replaces its own part, and --without drops one."


def _asked_of(policy: Policy | None) -> dict[str, Any]:
    if policy is None:
        return {}
    stored = {name: value for name, value in policy.targets.items() if name in declarations_of(Target)}
    if (rate := policy.targets.get("refer_rate", policy.targets.get(UNPROMISED_RATE))) is not None:
        stored = {name: value for name, value in stored.items() if name not in _RISKS} | {"refer_rate": rate}
    shown = {"group": policy.group, "temperature": policy.temperature != 1, "int8": policy.int8 is not None}
    shown |= {check.flag: True for check in _checks_of(policy) if getattr(Target, check.flag) is False}
    return stored | {name: value for name, value in shown.items() if value}


def _found_at_workload(policy: Policy | None) -> set[str]:
    """Name the limits on mistakes that nobody asked for, and a workload's labels showed."""
    return _RISKS & policy.targets.keys() if policy and "refer_rate" in _asked_of(policy) else set()


def _checks_of(policy: Policy | None) -> list[type[Check]]:
    return [check for name, check in all_checks().items() if policy and name in policy.checks]


def _displaced(given: Mapping[str, Any], kept: Mapping[str, Any], earlier: Mapping[str, Any]) -> set[str]:
    """Name what goes with a target or a check that is replaced. Of two joint targets, one may be changed."""
    named = given.keys() & TARGETS
    changes_one = named <= _RISKS <= earlier.keys()
    gone = set(TARGETS) if named and not changes_one else set()
    asked = {name for name, value in given.items() if value} | named | (kept.keys() - gone)
    if not asked & {"max_error", "refer_rate"}:
        gone.add("tolerance")
    if "coverage" in asked or (kept.get("measure") == "risk" and "second_opinion" not in asked):
        gone.add("measure")
    return gone


def _as_typed(name: str, value: Any) -> str:
    if value is True:
        return flag_of(name)
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"{flag_of(name)} {shlex.quote(text)}"
