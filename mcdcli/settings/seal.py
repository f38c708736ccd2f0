"""Keeps a policy's guarantee from being voided by accident, through a flag or an edit."""

import hashlib
import json
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.settings.declarations import DECLARATIONS, Settings
from mcdcli.settings.options import flag_of

# How a file spells its rows is no part of the rule, and members and the tokenizer are known by their
# hashes, wherever they lie. Spot checks come on top of the rule.
# What the model declared is spelled out in the other settings.
_FREE = {"declared", "delimiter", "decimal", "encoding", "text_column", "ensemble", "tokenizer", "spot_check"}


def bears_on_guarantee(name: str) -> bool:
    return name in DECLARATIONS and DECLARATIONS[name].effect in ("figures", "referral") and name not in _FREE


def voids_guarantee(name: str, calibrated: Any, given: Any) -> bool:
    """Tell whether a policy's guarantee is lost with this value of a setting in place of its own."""
    if name != "text_column":
        return bears_on_guarantee(name) and given != calibrated
    # Columns may be renamed, but a pair stays a pair, and in its order.
    old, new = ([*map(str.casefold, each)] if _is_pair(each) else [] for each in (calibrated, given))
    return len(old) != len(new) or any(map(operator.eq, old, new[::-1]))


def _is_pair(text_column: Any) -> bool:
    return isinstance(text_column, list | tuple) and len(text_column) == 2


def seal_of(document: Mapping[str, Any]) -> str:
    """Return a checksum of the TOML values that the guarantee rests on. It is no signature."""
    rule = {key: value for key, value in document.items() if bears_on_guarantee(key.replace("-", "_"))}
    rule |= {
        key: value
        for key, value in document.items()
        if key.replace("_", "-") == "text-column" and _is_pair(value)
    }
    table = {key: value for key, value in document["policy"].items() if key != "seal"}
    text = json.dumps([rule, _without_paths(table)], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _without_paths(value: Any) -> Any:
    """Drop the names of files, which are known by their hashes and so may be renamed."""
    if not isinstance(value, Mapping):
        return value
    return {key: _without_paths(each) for key, each in value.items() if key.split("-")[-1] != "file"}


def check_seal(document: Mapping[str, Any], file: Path) -> None:
    if document["policy"].get("seal") != seal_of(document):
        raise UsageError(
            f"{file} was edited after calibrate wrote it, which voids its guarantee. Run mcdcli calibrate "
            "again, or delete the [policy] table to use the rest as ordinary settings."
        )


def check_overrides(
    calibrated: Settings, typed: Mapping[str, Any], file: Path, given_in: Path | None = None
) -> None:
    """Refuse flags, or the lines of the file `given_in`, that change what the policy says. They may repeat it."""
    assert calibrated.policy is not None
    for name, value in typed.items():
        if name != calibrated.policy.open_ended and voids_guarantee(name, getattr(calibrated, name), value):
            what = f"{name.replace('_', '-')} in {given_in}" if given_in else flag_of(name)
            raise UsageError(
                f"{what} differs from the policy {file}, and would void its guarantee. "
                f"Leave it out, or run mcdcli calibrate again with it."
            )
