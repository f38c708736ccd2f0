"""A run's counts, and the words for them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from mcdcli.errors import warn
from mcdcli.settings.declarations import FOLDERS

if TYPE_CHECKING:
    from mcdcli.sampling.figures import UncertaintyStats
    from mcdcli.sampling.referral import Rule, Verdict
    from mcdcli.settings import Settings
    from mcdcli.types import Items

_COUNTS = ("scored", "failed", "referred", "saturated", "spot_checks", "caseless")
_FAILURES_NAMED = 3
_SATURATED = 1e-6  # nearer than this to 0 or 1, and with less spread
_MANY_ITEMS, _NEARLY_ALL = 20, 0.95


@dataclass
class Tally:
    scored: int = 0  # items with figures
    failed: int = 0  # items without
    referred: int = 0  # failed items among them
    waiting: int = 0  # files left for the next run
    missing: int = 0  # places where a share may not be mounted
    saturated: int = 0
    saturated_before: int = 0  # in an output's last runs, which were too small to warn of
    failures: list[str] = field(default_factory=list)  # the first few, as "id: cause"
    notes: list[str] = field(default_factory=list)  # lines for the closing summary
    decides: bool = True  # false for regression with no threshold
    findings: Counter[tuple[str, str]] = field(default_factory=Counter)  # by reason and subject
    spot_checks: int = 0  # items that nothing else refers; they are not among `referred`
    caseless: int = 0  # items that --case gave none
    outside: Any = 0  # (Q, 3) counts for the drift test: see `Quartiles.outside`
    drift: bool | None = None  # whether the inputs are judged to have changed; None until they are judged
    is_new: bool = True  # false where old items are scored again

    @property
    def items(self) -> int:
        return self.scored + self.failed

    def add(self, other: Tally) -> None:
        for name in _COUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.outside = self.outside + other.outside
        self.findings += other.findings
        self.failures += other.failures[: _FAILURES_NAMED - len(self.failures)]

    def counts(self) -> dict[str, Any] | None:
        """Return what `add` takes in, in JSON's types, or None if there is no item."""
        if not self.items:
            return None
        plain = {name: getattr(self, name) for name in _COUNTS} | {"failures": list(self.failures)}
        findings = [[*key, count] for key, count in self.findings.items()]
        return plain | {
            "findings": findings,
            "outside": self.outside if isinstance(self.outside, int) else self.outside.tolist(),
        }

    @classmethod
    def of_counts(cls, counts: dict[str, Any]) -> Tally:
        import numpy as np

        findings = Counter({(reason, subject): count for reason, subject, count in counts["findings"]})
        outside = np.array(counts["outside"]).reshape(-1, 3) if counts["outside"] else 0
        return replace(cls(**counts), findings=findings, outside=outside)

    def note_rule(self, rule: Rule, settings: Settings, is_first: bool = True) -> None:
        """Warn of what the rule leaves open. `is_first` is false if an earlier run has done so for this output."""
        self.decides, policy = rule.decides, settings.policy
        if policy and policy.items_a_case and not settings.has_cases and is_first:
            warn(
                "The policy's promise is about cases, and this run does not say which items belong together. "
                "Add --case or --case-pattern, so that review and spot checks take in whole cases."
            )
        if policy and policy.group not in (None, FOLDERS, *settings.keep) and is_first:
            warn(
                f"The policy's promise is for {', '.join(policy.groups)} alone, and these inputs do not say which "
                f"{policy.group} they are of. List the pictures in a table with that column, for --image-column."
            )
        if not rule.decides and policy:
            refers = "Only the policy's checks refer here" if policy.checks else "The policy refers nothing"
            self.notes.append(f"{refers}; --threshold std=X also refers for doubt.")
        elif not rule.decides and is_first:
            warn(
                "Regression has no default threshold, so refer stays empty. Give --threshold std=X in the "
                "target's units, or run `mcdcli calibrate`."
            )
        if policy and is_first:
            self.notes += policy.remarks
        if settings.threshold is None and rule.thresholds:
            limits = " or ".join(f"{measure} > {limit:g}" for measure, limit in rule.thresholds)
            self.notes.append(
                f"The default threshold ({limits}) is uncalibrated; `mcdcli calibrate` sets one with a guarantee."
            )

    def give_warnings(self) -> None:
        """Warn of what the counts show, once the run is over."""
        caseless = f"{counted(self.caseless, 'item')} had no case, and each counts as a case of its own."
        if self.caseless == self.items > 0:  # a few are usual, but if no item has a case, the flag is wrong
            warn(f"{caseless} Check --case or --case-pattern.")
        elif self.caseless:
            self.notes.append(caseless)
        if self.failed:
            lines = [f"{counted(self.failed, 'item')} could not be scored and went to review:"]
            lines += [each.replace("\n", "\\n") for each in self.failures]
            if more := self.failed - len(self.failures):
                lines.append(f"and {more:,} more: see the column detail")
            warn("\n  ".join(lines))
        if saturation := self.saturation_warning():
            warn(saturation)

    def saturation_warning(self) -> str | None:
        saturated, scored = self.saturated + self.saturated_before, self.scored + self.saturated_before
        if scored < _MANY_ITEMS or saturated < _NEARLY_ALL * scored:
            return None
        return (
            f"{saturated:,} of {scored:,} items saturate at 0 or 1 with no spread. Wrong input "
            "scaling looks like this: check --pixels, --input-mean, --input-std or --scaler."
        )


def tally_of(items: Items, verdict: Verdict) -> Tally:
    """Count a shard's items. `verdict` is on those that could be read."""
    finite = verdict.figures.finite
    scored = int(finite.sum())
    tally = Tally(scored, len(items) - scored, len(items.faults) + int(verdict.referred.sum()))
    if (findings := verdict.figures.findings) is not None:
        tally.findings.update(
            (each.reason, name) for each in findings[findings.nonzero()] for name in each.subjects
        )
    tally.saturated = count_saturated(verdict.figures)
    if tally.failed:
        causes = {at: fault.detail for at, fault in items.faults.items()}
        read = [at for at in range(len(items)) if at not in causes]
        causes |= {read[at]: "the model's output is no number" for at in (~finite).nonzero()[0]}
        tally.failures = [f"{items.ids[at]}: {causes[at]}" for at in sorted(causes)[:_FAILURES_NAMED]]
    return tally


def count_saturated(figures: UncertaintyStats) -> int:
    if "least_confidence" not in figures.values:
        return 0
    pinned = (figures.values["least_confidence"] < _SATURATED) & (figures.values["std"] < _SATURATED)
    return int(pinned.all(axis=1).sum())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
