"""Run records of format 1, and those in state files before format 3."""

from collections.abc import Mapping
from typing import Any

_RULE_BEFORE_BORDERLINE = [["std", 0.1], ["least_confidence", 0.4]]


def upgraded_record(stored: Mapping[str, Any], format: int) -> dict[str, Any]:
    """Return a stored record in today's format. An old one's columns are left to upgrade/results.py."""
    if format > 1:
        return dict(stored)
    basis, rule = upgraded_values(stored["basis"], stored["rule"], stored["readout"]["task"])
    return {**stored, "basis": basis, "rule": rule}


def old_defaults(basis: Mapping[str, Any], rule: Mapping[str, Any], task: str) -> dict[str, Any]:
    """Write out, as settings, the defaults that these results had and that are no longer the defaults."""
    found: dict[str, Any] = {}
    if task == "segmentation" and not basis.get("areas"):
        found["areas"] = False
    has_cutoff = "cutoff" in basis and task in ("binary", "multilabel")
    if has_cutoff and "borderline" not in rule and rule["threshold"] is None:
        found["threshold"] = _RULE_BEFORE_BORDERLINE
    return found


def upgraded_values(
    basis: Mapping[str, Any], rule: Mapping[str, Any], task: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the basis and the rule that `basis_of` and `rule_values` would give today for the same results."""
    defaults = old_defaults(basis, rule, task)
    new_basis = {name: value for name, value in basis.items() if name != "areas"}
    if new_basis.get("output_frame") == "whole":
        del new_basis["output_frame"]
    if "areas" in defaults:
        new_basis["areas"] = False
    # State 1 spelled out the limits that were not set.
    new_rule = {name: value for name, value in rule.items() if value is not None and name != "borderline"}
    return new_basis, new_rule | {"threshold": defaults.get("threshold", rule["threshold"])}
