"""The reasons that reading an item can give for referring it, and which of them comes first."""

from collections.abc import Iterable, Mapping

from mcdcli.records import Finding

REASONS = ("quality", "range", "partial")  # in order of rank
CUT, UNKNOWN_WORDS, FRAMES = "cut", "unknown words", "frames"  # the subjects of `partial`


def partly_seen(subject: str) -> Finding:
    """The item's note says which part, so that its row still does when another reason comes first."""
    return Finding("partial", "the model saw only part of it", (subject,))


def foremost(*findings: Finding | None) -> Finding | None:
    """Pick the finding whose reason ranks highest; among equals, the first."""
    return min(filter(None, findings), key=lambda each: REASONS.index(each.reason), default=None)


def merged_doubts(parts: Iterable[Mapping[int, Finding]]) -> dict[int, Finding]:
    """Merge findings by item, so that each keeps its foremost."""
    merged: dict[int, Finding] = {}
    for part in parts:
        for at, finding in part.items():
            merged[at] = foremost(merged.get(at), finding) or finding
    return merged
