"""Whether a case was answered rightly. `calibrate` promises, and `audit` checks, by this one definition."""

from dataclasses import dataclass

from mcdcli.cases.grouping import Cases
from mcdcli.records import Array


@dataclass(frozen=True)
class Answers:
    """N items or cases: (N,) booleans each."""

    wrong: Array  # known to be
    unknown: Array  # may be either, for want of a label
    positive: Array  # binary: known to be, by a label
    called_positive: Array  # binary: by the model

    def of_cases(self, cases: Cases, binary: bool) -> "Answers":
        wrong, unknown, positive, called = map(
            cases.highest, (self.wrong, self.unknown, self.positive, self.called_positive)
        )
        if not binary:
            return Answers(wrong, unknown & ~wrong, positive, called)
        unknown = unknown & ~positive  # one ill eye settles it
        return Answers((positive != called) & ~unknown, unknown, positive, called)
