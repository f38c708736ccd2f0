"""Findings: the reasons that an item itself gives for its referral, and which of several it keeps."""

from collections.abc import Iterable, Mapping

from mcdcli.types import Finding

Findings = dict[int, Finding]  # by an item's position

CUT, UNKNOWN_WORDS, FRAMES = "cut", "unknown words", "frames"  # the subjects of `partial`
_RANKS = {"quality": -1, "partial": 1}  # every other reason lies between these


def partly_seen(subject: str) -> Finding:
    """Return the finding `partial`. The item's note says which part, and shows whatever reason comes first."""
    return Finding("partial", "the model saw only part of it", (subject,))


def foremost(earlier: Finding | None, later: Finding) -> Finding:
    """Pick the finding whose reason ranks higher; of two equals, the earlier."""
    if earlier and _RANKS.get(earlier.reason, 0) <= _RANKS.get(later.reason, 0):
        return earlier
    return later


def add_finding(findings: Findings, at: int, finding: Finding) -> None:
    """Give an item a finding, unless it has one that ranks as high."""
    findings[at] = foremost(findings.get(at), finding)


def merged_findings(parts: Iterable[Mapping[int, Finding]]) -> Findings:
    """Merge findings by item, so that each keeps its foremost."""
    merged: Findings = {}
    for part in parts:
        for at, finding in part.items():
            add_finding(merged, at, finding)
    return merged
