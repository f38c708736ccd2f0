"""What a policy file holds beside ordinary settings: its [policy] table."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mcdcli.errors import McdcliError, UsageError
from mcdcli.settings import values as v

FORMAT_VERSION = 3
INT8 = "int8"  # names the trunk's table, and its file


@dataclass(frozen=True)
class StoredFile:
    """One that lies beside a policy."""

    file: Path
    hash: str  # SHA-256

    def contents(self) -> bytes:
        remedy = "Put the file that calibrate wrote beside the policy, or run mcdcli calibrate again."
        try:
            data = self.file.read_bytes()
        except OSError as error:
            raise McdcliError(
                f"The policy needs {self.file}, which cannot be read: {error.strerror}. {remedy}"
            ) from error
        if hashlib.sha256(data).hexdigest() != self.hash:
            raise McdcliError(f"{self.file} is not the file that the policy was made with. {remedy}")
        return data


@dataclass(frozen=True)
class StoredCheck:
    """A table [policy.checks.NAME]."""

    limit: float | None = None  # refer above this
    file: Path | None = None  # of its arrays, beside the policy
    hash: str | None = None  # SHA-256 of that file
    limits: Sequence[Mapping[str, Any]] = ()  # an input check's: a small table for each quantity


@dataclass(frozen=True)
class Policy:
    model_hashes: tuple[str, ...]  # the model's, then each further member's
    mask_version: int
    tokenizer_hash: str | None = None
    temperature: float = 1.0
    interval_scale: float | None = None  # conformal: `lower` and `upper` lie this many √total from the mean
    set_limit: float | None = (
        None  # conformal: a class is in the set if -log of its probability is at most this
    )
    calibration_items: int = 0  # how many items calibration saw,
    calibration_referred: int = 0  # how many of them this rule refers,
    calibration_unscored: int = 0  # and how many of those had no figures
    items_a_case: float | None = None  # on average, if the promise counts cases
    promise: str = ""  # the guarantee, in words
    targets: Mapping[str, Any] = field(default_factory=dict)  # and in figures: see settings/promises.py
    group: str | None = None  # the column within whose values it holds,
    groups: tuple[str, ...] = ()  # and those values
    needs_group: bool = field(default=True, compare=False)  # inputs with no columns are refused
    usual: Sequence[Mapping[str, Any]] = ()  # for drift: see checks/quartiles.py
    readout: Mapping[str, Any] = field(default_factory=dict)  # the task and the classes, for audit
    reviewed_until: float | None = None  # in seconds: reviews up to then shaped it, and so cannot audit it
    fitted: tuple[str, ...] = ()  # the ordinary settings that calibration found
    fingerprints: str = ""  # of some of its items
    checks: Mapping[str, StoredCheck] = field(default_factory=dict)
    int8: StoredFile | None = None  # the trunks that the figures come from
    format: int = field(default=FORMAT_VERSION, compare=False)  # of its file; only upgrade/ asks
    remarks: tuple[str, ...] = field(default=(), compare=False)  # of an upgrade, for the closing summary

    @property
    def open_ended(self) -> str:
        """A policy promises either a coverage or referrals, and leaves this setting of the other open."""
        return "interval" if self.interval_scale is None and self.set_limit is None else "threshold"

    @property
    def files(self) -> dict[str, Path]:
        """Those that lie beside it, by the names of their tables."""
        files = {name: check.file for name, check in self.checks.items() if check.file}
        return files | ({INT8: self.int8.file} if self.int8 else {})


def _table(given: Any) -> dict[str, Any]:
    return {key.replace("-", "_"): each for key, each in dict(given).items()}


_POLICY: dict[str, v.Parser] = {
    "format": v.whole(1),
    "model_hashes": v.each(v.text),
    "mask_version": v.whole(0),
    "tokenizer_hash": v.text,
    "temperature": v.above_zero,
    "interval_scale": v.number,
    "calibration_items": v.whole(0),
    "calibration_referred": v.whole(0),
    "calibration_unscored": v.whole(0),
    "set_limit": v.number,
    "items_a_case": v.above_zero,
    "promise": str,
    "targets": _table,
    "readout": _table,
    "reviewed_until": v.number,
    "group": v.text,
    "needs_group": v.switch,
    "groups": v.each(v.text),
    "usual": v.each(dict),
    "fitted": v.each(v.text),
    "fingerprints": v.text,
    "checks": dict,
    INT8: dict,
}
_FILE: dict[str, v.Parser] = {"file": v.path, "hash": v.text}
_CHECK: dict[str, v.Parser] = {"limit": v.number, "limits": v.each(dict), **_FILE}


def check_format(table: Any, file: Path) -> None:
    version = table.get("format") if isinstance(table, Mapping) else None
    if not isinstance(version, int) or version < 1:
        raise UsageError(f"{file}: policy is not a table that calibrate wrote. Name a policy with --config.")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{file} is a policy of format {version}, and this mcdcli reads up to {FORMAT_VERSION}. "
            "Upgrade mcdcli, or run mcdcli calibrate again."
        )


def parse_policy(table: Mapping[str, Any], file: Path) -> Policy:
    table = {key: value for key, value in table.items() if key != "seal"}
    try:
        found = _fields(table, _POLICY, {"model_hashes", "mask_version"})
        checks = {name: _check(each, name, file.parent) for name, each in found.pop("checks", {}).items()}
        if INT8 in found:
            beside = _fields(found[INT8], _FILE, set(_FILE), f"{INT8}-")
            found[INT8] = StoredFile(file.parent / beside["file"], beside["hash"])
    except ValueError as error:
        raise UsageError(f"{file}: {error}. Run mcdcli calibrate again.") from error
    return Policy(**found, checks=checks)


def _check(table: Any, name: str, folder: Path) -> StoredCheck:
    table = table if isinstance(table, Mapping) else {}
    needed = {"limits"} if "limits" in table else {"file", "hash"}
    found = _fields(table, _CHECK, needed, f"{name}-")
    return StoredCheck(**found | ({"file": folder / found["file"]} if "file" in found else {}))


def _fields(
    table: Mapping[str, Any], parsers: Mapping[str, v.Parser], needed: set[str], prefix: str = ""
) -> dict[str, Any]:
    found = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) not in parsers:
            raise ValueError(f"a policy has no {prefix}{key}")
        try:
            found[name] = parsers[name](value)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{prefix}{key} {error}") from error
    if missing := sorted(needed - found.keys()):
        raise ValueError(f"the policy lacks {prefix}{missing[0].replace('_', '-')}")
    return found


def policy_table(policy: Policy) -> dict[str, Any]:
    """The inverse of `parse_policy`."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                k.replace("_", "-"): plain(each)
                for k, each in value.items()
                if each not in (None, {}, (), [], "")
            }
        return list(value) if isinstance(value, tuple) else value.name if isinstance(value, Path) else value

    return {
        "format": FORMAT_VERSION,
        **plain(asdict(policy) | {"format": None, "remarks": None, "needs_group": None}),
    }
