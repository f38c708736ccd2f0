"""What "negative" and "positive" mean under --positive, in the words of the model's own classes."""

import re
from collections.abc import Sequence

from mcdcli.scoring.record import RunRecord

# The order of a model's classes says nothing of which is worse, so only names such as these do.
_SEVERITY = {
    "no": 0,
    "none": 0,
    "normal": 0,
    "healthy": 0,
    "minimal": 1,
    "mild": 2,
    "moderate": 3,
    "severe": 4,
}
_SEVERITY |= {"proliferative": 5, "proliferate": 5, "pdr": 5}
_MOST_NAMED = 4


def positive_words(record: RunRecord) -> dict[str, str] | None:
    """Name the two answers, as in "none or mild" and "moderate or worse". None where there is nothing to add."""
    task = record.task
    if not task.positive or task.per_pixel or not record.complete or max(task.positive) >= len(task.names):
        return None
    positives = [task.names[at] for at in task.positive]
    negatives = [name for name in task.names if name not in positives]
    grades = sorted(task.names, key=_severity)
    is_scale = len({*map(_severity, grades)} - {-1}) == len(grades) and {*grades[len(negatives) :]} == {
        *positives
    }
    subjects = {_subject(name) for name in positives} - {""}  # a mild cataract is no grade of glaucoma
    is_worse = is_scale and len(positives) > 1 and len(subjects) < 2
    return {
        "negative": _either(negatives),
        "positive": f"{grades[len(negatives)]} or worse" if is_worse else _either(positives),
    }


def _severity(name: str) -> int:
    """Rank a class by the first word of a grade in its name, or as -1."""
    return next((_SEVERITY[word] for word in _words(name) if word in _SEVERITY), -1)


def _subject(name: str) -> str:
    """Return what a name is a grade of. Retinopathy's abbreviations change from grade to grade."""
    return " ".join(word for word in _words(name) if word not in (*_SEVERITY, "dr", "npdr"))


def _words(name: str) -> list[str]:
    """Split a name into words, of which "non-proliferative" is one."""
    return re.findall("(?:no[nt][^a-z])?[a-z]+", name.lower())


def _either(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[:2], f"one of {len(names) - 2:,} other classes"]
    return " or ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
