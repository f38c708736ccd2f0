"""The choices: for several workloads, what was seen there and what `--refer-rate` would promise."""

import warnings
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from mcdcli.calibration.risk_control import RiskItems
from mcdcli.calibration.sample import Sample
from mcdcli.calibration.search import Fitted
from mcdcli.calibration.thresholds import Certified
from mcdcli.calibration.workloads import bound_of
from mcdcli.errors import McdcliError, McdcliWarning, UsageError
from mcdcli.monitoring.audit.verdicts import labels_to_confirm
from mcdcli.sampling.referral import rounded_up

RATES = (0.0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7)

Choice: TypeAlias = dict[str, Any]  # as `--json` prints it


def workloads_of(fitted: Fitted) -> Iterator[Certified]:
    """Yield what each of RATES certifies, but for the budgets that these items cannot show."""
    test = fitted.workload_test
    for rate in RATES:
        try:
            with warnings.catch_warnings(action="ignore", category=McdcliWarning):  # of policies nobody chose
                found = test.threshold(fitted.target.at_workload(rate))
        except McdcliError:
            continue
        if found.target.keeps_budget or not rate:
            yield found


def choices_of(fitted: Fitted) -> list[Choice]:
    """Return the rows of the table. `fitted` is for a workload, and has labels that show mistakes."""
    return [choice_of(found, fitted) for found in workloads_of(fitted)]


def needs_tolerance(sample: Sample) -> UsageError:
    """Return the error for a regression whose mistakes are not defined. It shows how far off the answers are."""
    assert sample.truth is not None
    figures = sample.sampled.figures
    gaps = np.abs(figures.values["mean"] - sample.truth)[sample.known & figures.finite]
    half, most = (
        ",".join(f"{rounded_up(gap, 2):g}" for gap in each) for each in np.quantile(gaps, [0.5, 0.9], axis=0)
    )
    return UsageError(
        "For regression, a promise about mistakes needs --tolerance X: how far off an answer may be and still "
        f"count as right, in original units. Half of these answers are within {half}, and nine in ten within {most}. "
        "For intervals that hold the true value, give --coverage 0.9 and -o policy.toml instead."
    )


def choice_of(found: Certified, fitted: Fitted) -> Choice:
    """Return one workload's row."""
    target, limit, items = found.target, found.limit, fitted.workload_test.labelled.checked(found.checks)
    row = {
        "refer_rate": target.refer_rate,
        "referred": _share(*found.evidence.get("refer_rate", items.seen("refer_rate", limit))),
        "error": _share(*found.evidence["max_error"]),
        "error_bound": target.bounds["max_error"],
    }
    if target.has_positives:
        row |= {
            "miss": _share(*found.evidence["max_miss"]),
            "miss_bound": target.bounds["max_miss"],
            "false_alarms": _share(*items.seen("false_alarms", limit)),
            "false_alarms_bound": bound_of(items, limit, "false_alarms", target),
        }
    return row | {"spot_checks": _spot_checks(found, items)}


def _share(failures: int, trials: int) -> float | None:
    return failures / trials if trials else None


def _spot_checks(found: Certified, items: RiskItems) -> int | None:
    """Estimate how many graded spot checks an audit needs to confirm the bounds, if the rates stay as seen."""
    needed = [
        labels_to_confirm(*part.seen(name, found.limit), len(items), bound, found.target.confidence)
        for name, bound in found.target.bounds.items()
        for part in items.parts().values()
        if bound < 1
    ]
    return None if None in needed else max(filter(None, needed), default=None)
