"""Which rule made a results file, and so whether a policy's promise applies to it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from mcdcli.cases.naming import case_names
from mcdcli.checks.registry import all_checks
from mcdcli.errors import UsageError, warn
from mcdcli.records import Readout
from mcdcli.results.reach import beyond_calibration
from mcdcli.results.reader import read_results
from mcdcli.results.record import Record, read_record
from mcdcli.results.table import Results
from mcdcli.scoring.record import basis_of, rule_values
from mcdcli.settings import DECLARATIONS, Policy, Settings
from mcdcli.settings.declarations import FOLDERS
from mcdcli.settings.options import flag_of
from mcdcli.settings.seal import bears_on_guarantee

_PRINTED = 1e-6  # what writing a figure as text may have moved it by, at the most
_LET_THROUGH = ("", "spot_check")
NO_RECORD = (
    "Nothing shows that these results were scored with this policy: the .record or .state file that score "
    "wrote beside them is missing or locked, or they were edited since"
)


def open_results(file: Path, settings: Settings, wanted: Callable[[str], bool] = lambda _: True) -> Results:
    """A --case that was typed now takes the place of the run's own."""
    table = read_results(file, wanted)
    pa.default_memory_pool().release_unused()  # what parsing needed
    results = Results(table, read_record(file))
    if "flag" not in (settings.origin("case"), settings.origin("case_pattern")) or not settings.has_cases:
        return results
    column = "id" if settings.case in (None, FOLDERS) else str(settings.case)
    if column in results.table.column_names:
        results.cases = case_names(results.texts(column), settings)
    elif not (results.record and results.record.values.get("case") == column):
        raise UsageError(f"--case {column}: {file} has no such column. Score with --case {column}.")
    if len(results) and not any(results.cases or ()):
        raise UsageError(f"No row of {file} gets a case that way; check --case or --case-pattern.")
    return results


def promise_for(results: Results, settings: Settings) -> str:
    """The policy's promise, if it is shown to apply."""
    if (policy := settings.policy) is None:
        return ""
    groups = results.cells(policy.group) if policy.group else None
    if cause := misfit(results, settings):
        warn(f"These results were not all scored with this policy ({cause}), so its promise is left out.")
    elif not is_vouched_for(results, policy):
        warn(f"{NO_RECORD}. So its promise is left out.")
    elif cause := beyond_calibration(results, policy, groups):
        warn(f"The policy's promise is left out, since {cause}.")
    elif policy.group and groups is None:
        return (
            f"{policy.promise} That is for {', '.join(policy.groups)} alone, which these results do not name."
        )
    else:
        return policy.promise
    return ""


def misfit(results: Results, settings: Settings) -> str | None:
    """Why the policy cannot have made the current rows, if it cannot."""
    policy = settings.policy
    assert policy is not None
    if policy.items_a_case and results.cases is None:
        return "its promise is about cases, and they name none; add --case or --case-pattern"
    if results.record:
        return _differs(results.record, settings, policy)
    has_sets = "prediction_set" in results.kept
    held, shown = (all_checks().keys() & set(each) for each in (policy.checks, results.own))
    if held != shown or has_sets != (policy.set_limit is not None):
        return "it would have written other columns"
    if policy.readout and (policy.readout["task"] == "regression") != (results.task == "regression"):
        return "it is for another task"
    if policy.open_ended == "threshold":
        return None if has_sets or _has_scale(results, policy) else "their intervals are of another width"
    return _refers_otherwise(results, settings, policy)


def is_vouched_for(results: Results, policy: Policy) -> bool:
    """For results with no misfit. Without a record, only a figure that calibration found is any evidence."""
    quotes_its_threshold = policy.open_ended != "threshold" and results.quoted_thresholds
    return bool(results.record or policy.interval_scale is not None or quotes_its_threshold)


def _differs(record: Record, settings: Settings, policy: Policy) -> str | None:
    wanted = basis_of(settings, policy.model_hashes, policy.mask_version) | rule_values(settings)
    if wanted["models"] != record.values["models"]:
        return "another model scored them"
    if settings.features and record.features and list(settings.features) != record.features:
        return "--features differs"
    for name in sorted((wanted.keys() | record.values.keys()) - {"kind", "maps", policy.open_ended}):
        if (bears_on_guarantee(name) or name not in DECLARATIONS) and wanted.get(name) != record.values.get(
            name
        ):
            return (
                f"{flag_of(name)} differs"
                if name in DECLARATIONS
                else f"they differ in {name.replace('_', ' ')}"
            )
    return None


def _has_scale(results: Results, policy: Policy) -> bool:
    if "upper" not in results.own or policy.interval_scale is None:
        return False
    lower, upper, total = (results.figures(name)[results.current] for name in ("lower", "upper", "total"))
    slack = _PRINTED * (np.abs(lower) + np.abs(upper))
    gap = np.abs(upper - lower - 2 * policy.interval_scale * np.sqrt(total))
    return bool(np.isfinite(gap).any() and not (gap > 10 * slack).any())


def _refers_otherwise(results: Results, settings: Settings, policy: Policy) -> str | None:
    """The policy's rule, applied to the figures of results that have no record."""
    limits = dict(settings.threshold or ())
    quoted = {measure: float(f"{limit:.6g}") for measure, limit in limits.items()}
    if results.quoted_thresholds.items() - quoted.items():
        return "they were referred at another threshold"
    limits |= {name: check.limit for name, check in policy.checks.items() if check.limit is not None}
    if limits.keys() - set(results.own):
        return "it would have written other columns"
    named = Readout.of(policy.readout).name_at if policy.readout else str
    due = np.isin(results.predictions, list(map(named, settings.refer_class)))
    for measure, limit in limits.items():
        due |= results.figures(measure) > limit * (1 + 10 * _PRINTED)
    if missed := int((due & results.current & np.isin(results.reasons, _LET_THROUGH)).sum()):
        return f"it would refer {missed:,} that were let through"
    return None
