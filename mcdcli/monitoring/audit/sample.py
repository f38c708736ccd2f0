"""The rows that an audit may use, as cases, and what they count for each target."""

import numpy as np

from mcdcli.cases.grouping import Answers, Cases
from mcdcli.errors import UsageError
from mcdcli.monitoring.audit.verdicts import Counts
from mcdcli.results.table import Results
from mcdcli.types import Array


def sampled_rows(results: Results, scope: Array, has_label: Array) -> tuple[Array, bool]:
    """Mark (N,) the rows that referral had no part in choosing, and tell whether those are the spot checks."""
    if not has_fair_labels(results, scope, has_label):
        raise UsageError(
            "These results have no spot checks, and no item that was let through has a label. Referred items say "
            "nothing about the promise. Score with --spot-check 0.05 and review the picks, or label every item."
        )
    if results.has_spot_checks and not _are_all_labelled(results, scope, has_label):
        return scope & results.spot_checks, True
    # All rows are a fair sample too. Those without a label then count against every verdict.
    return scope, False


def has_fair_labels(results: Results, scope: Array, has_label: Array) -> bool:
    """Tell whether the labels can say anything of the items that were let through."""
    if results.has_spot_checks or _are_all_labelled(results, scope, has_label):
        return True
    return results.is_whole and bool((has_label & scope & ~results.referred).any())


def _are_all_labelled(results: Results, scope: Array, has_label: Array) -> bool:
    return results.is_whole and bool((has_label | ~scope | np.isnan(results.figures("mean"))).all())


class Audited:
    """C cases, or items: (C,) each."""

    def __init__(
        self, results: Results, rows: Array, cases: Cases, in_sample: Array, answers: Answers
    ) -> None:
        """Sum up the `rows` (M,), which `cases` and `in_sample` (M,) are about. The `answers` are the cases'."""
        self.referred = cases.highest(results.referrals[rows])  # by the rule; a spot check is no referral
        self.scored = ~cases.highest(np.isnan(results.figures("mean")[rows]))
        self.in_sample = cases.highest(in_sample)
        self.sizes, self.answers = cases.sizes, answers

    def counts(self, name: str, members: Array, ungrouped: Array) -> Counts:
        """Count trials and failures for one target. The `ungrouped` may belong to `members`."""
        answers, kept = self.answers, ~self.referred
        if name == "refer_rate":
            unsure = ungrouped & ~members
            trials, failures, labels = members, members & self.referred, members
            may_fail, may_pass = unsure & self.referred, unsure & kept
        else:
            known = members & self.in_sample & ~answers.unknown
            unknown = (members | ungrouped) & self.in_sample & answers.unknown
            labels = self.sizes[known]
            if name == "max_miss":
                trials, at_risk = known & answers.positive, kept & ~answers.called_positive
                failures, may_fail, may_pass = trials & at_risk, unknown & at_risk, unknown & ~at_risk
            else:
                counted = self.scored if name == "coverage" else kept
                trials, may_fail, may_pass = known & counted, unknown & counted, unknown & counted
                failures = trials & answers.wrong
        parts = failures, trials, may_fail, may_pass, may_fail | may_pass, labels
        return Counts(*(int(each.sum()) for each in parts))
