"""How people and programs spell a missing value."""

MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "None", "?", "-", ".")

_ANY_CASE = frozenset({*map(str.lower, MISSING), "<na>"})  # the last is pandas' own


def is_missing(text: str) -> bool:
    """Tell whether a name, such as a label or a case, is a missing value in any letter case."""
    return text.strip().lower() in _ANY_CASE
