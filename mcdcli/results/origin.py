"""Which rule made a results file, and so whether a policy's promise applies to it."""

from pathlib import Path

from mcdcli.checks.registry import all_checks
from mcdcli.errors import warn
from mcdcli.results.reader import read_results
from mcdcli.results.table import Results
from mcdcli.settings import Settings


def open_results(file: Path) -> Results:
    return Results(read_results(file))


def promise_for(results: Results, settings: Settings) -> str:
    """The policy's promise, unless the results show that another rule made them."""
    if settings.policy is None:
        return ""
    limits = {measure: float(f"{limit:.6g}") for measure, limit in settings.threshold or ()}
    other_rule = settings.policy.interval_scale is None and results.thresholds.items() - limits.items()
    if other_rule or settings.policy.files.keys() != all_checks().keys() & set(results.own):
        warn("These results were not all scored with this policy, so the page leaves out its promise.")
        return ""
    return settings.policy.promise
