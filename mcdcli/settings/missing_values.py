"""How people and programs spell a missing value."""

MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "None", "?", "-", ".")

_ANY_CASE = frozenset({*map(str.lower, MISSING), "<na>"})  # the last is pandas' own
_MAY_BE_ANSWERS = ("none", "-", ".")  # as a label, each may mean that nothing was found


def is_missing(text: str) -> bool:
    """Tell whether a name, such as a case's, is a missing value in any letter case."""
    return text.strip().lower() in _ANY_CASE


def is_missing_label(text: str) -> bool:
    return is_missing(text) and text.strip().lower() not in _MAY_BE_ANSWERS
