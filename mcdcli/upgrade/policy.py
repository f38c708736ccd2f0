"""Policies of formats 1 and 2, as the present format would hold them. upgrade/figures.py has the further steps."""

import re
from collections.abc import Mapping
from typing import Any

_FIGURE = r"([-+.e\d]+)"
_TARGET_WORDS = {
    "confidence": rf"With {_FIGURE}% confidence",
    "max_error": rf"at most {_FIGURE}% of the items that are not referred",
    "max_miss": rf"at most {_FIGURE}% of all positives",
    "refer_rate": rf"at most {_FIGURE}% of items are referred",
    "coverage": rf"at least {_FIGURE}% of scored items",
}


def upgraded_policy(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Give the [policy] table in today's layout. The seal is that of the table as it was stored."""
    table = dict(stored)
    if table["format"] == 1:
        table = _with_checks(table)
    if table["format"] <= 2:
        table["needs-group"] = False  # it scored a folder of pictures, whatever column it named
        table.setdefault("targets", _targets_in(str(table.get("promise", ""))))
    return table


def _with_checks(table: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 knew one check, and kept its fields among the policy's own. Its tau may have been fitted."""
    found = {key: value for key, value in table.items() if not key.startswith("novelty")}
    check = {key.removeprefix("novelty-"): value for key, value in table.items() if key not in found}
    return found | {"fitted": ["tau"]} | ({"checks": {"novelty": check}} if check else {})


def _targets_in(promise: str) -> dict[str, Any]:
    """Read the targets out of the sentence that calibrate wrote, which the seal protects."""
    found: dict[str, Any] = {}
    for name, words in _TARGET_WORDS.items():
        if match := re.search(words, promise):
            found[name] = float(f"{float(match[1]) / 100:.10g}")
    if off := re.search(r"off by more than (.*)\.$", promise):
        found["tolerance"] = list(map(float, off[1].split(" or ")))
    return found
