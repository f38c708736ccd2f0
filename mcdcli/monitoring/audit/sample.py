"""The rows that an audit may use, as cases, and what they count for each target."""

from dataclasses import dataclass

import numpy as np

from mcdcli.cases.grouping import Answers, Cases
from mcdcli.errors import UsageError
from mcdcli.monitoring.audit.verdicts import Counts
from mcdcli.results.table import Results
from mcdcli.types import Array


def sampled_rows(results: Results, scope: Array, has_label: Array) -> tuple[Array, bool]:
    """Mark (N,) the rows that referral had no part in choosing, and tell whether those are the spot checks."""
    if results.is_whole and (has_label | ~scope | np.isnan(results.figures("mean"))).all():
        return scope, False
    if results.has_spot_checks:
        return scope & results.spot_checks, True
    # All rows are a fair sample too. Those without a label then count against every verdict.
    if results.is_whole and (has_label & scope & ~results.referred).any():
        return scope, False
    raise UsageError(
        "These results have no spot checks, and no item that was let through has a label. Referred items say "
        "nothing about the promise. Score with --spot-check 0.05 and review the picks, or label every item."
    )


def check_picks(cases: Cases, picked: Array) -> None:
    """Refuse spot checks that took only a part of a case."""
    if (cases.highest(picked) & cases.highest(~picked)).any():
        raise UsageError(
            "The spot checks took single items out of their cases, and the promise is about whole cases. Score "
            "with the same --case or --case-pattern."
        )


@dataclass(frozen=True)
class Audited:
    """C cases, or items: (C,) each."""

    referred: Array  # by the rule; a spot check is no referral
    scored: Array
    sizes: Array
    in_sample: Array
    answers: Answers  # unknown outside the sample

    def counts(self, name: str, members: Array, ungrouped: Array) -> Counts:
        """Count trials and failures for one target. The `ungrouped` may belong to `members`."""
        if name == "refer_rate":
            unsure = ungrouped & ~members
            parts = (
                self.referred & members,
                members,
                unsure & self.referred,
                unsure & ~self.referred,
                unsure,
                members,
            )
            return Counts(*(int(each.sum()) for each in parts))
        answers, kept = self.answers, ~self.referred
        known, unknown = (
            members & self.in_sample & ~answers.unknown,
            (members | ungrouped) & self.in_sample & answers.unknown,
        )
        if name == "max_miss":
            trials, at_risk = known & answers.positive, kept & ~answers.called_positive
            failures, may_fail, may_pass = trials & at_risk, unknown & at_risk, unknown & ~at_risk
        else:
            counted = self.scored if name == "coverage" else kept
            trials, may_fail, may_pass = known & counted, unknown & counted, unknown & counted
            failures = trials & answers.wrong
        parts = failures, trials, may_fail, may_pass, may_fail | may_pass, self.sizes[known]
        return Counts(*(int(each.sum()) for each in parts))


def audited(
    results: Results, rows: Array, cases: Cases, in_sample: Array, answers: Answers, binary: bool
) -> Audited:
    """Sum the rows up by case. `rows` (M,) are those that `cases`, `in_sample` and `answers` are about."""
    referred = results.referrals[rows]
    scored = ~cases.highest(np.isnan(results.figures("mean")[rows]))
    return Audited(
        cases.highest(referred),
        scored,
        cases.sizes,
        cases.highest(in_sample),
        answers.of_cases(cases, binary),
    )
