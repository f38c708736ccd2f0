"""What a policy file holds beside ordinary settings: its [policy] table. msgspec checks it against these types."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from mcdcli.errors import McdcliError, UsageError
from mcdcli.settings.values import AboveZero, Count, Finite, Name, path

FORMAT_VERSION = 3
INT8 = "int8"  # names the trunk's table, and its file
CUDA = "cuda"  # as a decoder of JPEGs

Table = TypeVar("Table", bound="Policy | StoredCheck | StoredFile")


@dataclass(frozen=True)
class StoredFile:
    """A file that lies beside a policy."""

    file: Path
    hash: Name  # SHA-256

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

    limit: Finite | None = None  # refer above this
    file: Path | None = None  # of its arrays, beside the policy
    hash: Name | None = None  # SHA-256 of that file
    limits: Sequence[Mapping[str, Any]] = ()  # an input check's: a small table for each quantity


@dataclass(frozen=True)
class Policy:
    model_hashes: tuple[Name, ...]  # the model's, then each further member's
    mask_version: Count
    tokenizer_hash: Name | None = None
    token_layout: Name | None = None  # what that hash leaves out: see `TokenEncoder.layout`
    temperature: AboveZero = 1.0
    interval_scale: Finite | None = None  # conformal: `lower` and `upper` lie this many √total from the mean
    set_limit: Finite | None = None  # conformal: a class is in the set if -log p is at most this
    calibration_items: Count = 0  # how many items calibration saw,
    calibration_referred: Count = 0  # how many of them this rule refers,
    calibration_unscored: Count = 0  # and how many of those had no figures
    items_a_case: AboveZero | None = None  # on average, if the promise counts cases
    promise: str = ""  # the guarantee, in words
    targets: Mapping[str, Any] = field(default_factory=dict)  # and in figures: see settings/promises.py
    group: Name | None = None  # the column within whose values it holds,
    groups: tuple[str, ...] = ()  # and those values
    needs_group: bool = field(default=True, compare=False)  # inputs with no columns are refused
    usual: Sequence[Mapping[str, Any]] = ()  # for drift: see checks/quartiles.py
    readout: Mapping[str, Any] = field(default_factory=dict)  # the task and the classes, for audit
    reviewed_until: Finite | None = None  # in seconds: reviews up to then shaped it, and so cannot audit it
    fitted: tuple[str, ...] = ()  # the ordinary settings that calibration found
    fingerprints: str = ""  # of some of its items
    checks: Mapping[str, StoredCheck] = field(default_factory=dict)
    int8: StoredFile | None = None  # the trunks that the figures come from
    decoder: Name | None = None  # CUDA, if --fast-decode read its JPEGs there
    format: int = field(default=FORMAT_VERSION, compare=False)  # of its file; only upgrade/ asks
    remarks: tuple[str, ...] = field(default=(), compare=False)  # of an upgrade, for the closing summary

    @property
    def open_ended(self) -> str:
        """The setting that a flag may still change: a policy promises a coverage or referrals, never both."""
        return "interval" if self.interval_scale is None and self.set_limit is None else "threshold"

    @property
    def files(self) -> dict[str, Path]:
        """The files that lie beside it, by the names of their tables."""
        files = {name: check.file for name, check in self.checks.items() if check.file}
        return files | ({INT8: self.int8.file} if self.int8 else {})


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
    """Validate the [policy] table of a file."""
    table = {key: value for key, value in table.items() if key != "seal"}
    checks, int8 = table.pop("checks", {}), table.pop(INT8, None)
    try:
        policy = _validated(table, Policy, "", file.parent)
        checks = _with_underscores(_table(checks, "checks"))
        return replace(
            policy,
            usual=tuple(policy.usual),  # states hold a checksum of its repr
            targets=_with_underscores(policy.targets),
            readout=_with_underscores(policy.readout),
            checks={name: _check(each, name, file.parent) for name, each in checks.items()},
            int8=None if int8 is None else _validated(int8, StoredFile, f"{INT8}-", file.parent),
        )
    except ValueError as error:
        raise UsageError(f"{file}: {error}. Run mcdcli calibrate again.") from error


def _check(table: Any, name: str, folder: Path) -> StoredCheck:
    check = _validated(table, StoredCheck, f"{name}-", folder)
    if "limits" not in table and not (check.file and check.hash):
        raise ValueError(f"the policy lacks {name}-{'hash' if check.file else 'file'}")
    return replace(check, limits=tuple(check.limits))


def _validated(table: Any, kind: type[Table], prefix: str, folder: Path) -> Table:
    """Convert a TOML table to its dataclass. Errors name the key, after `prefix`. Paths are relative to `folder`."""
    values = _with_underscores(_table(table, prefix.rstrip("-")))
    if unknown := sorted(values.keys() - {each.name for each in fields(kind)}):
        raise ValueError(f"a policy has no {prefix}{unknown[0].replace('_', '-')}")
    try:
        return msgspec.convert(values, kind, dec_hook=lambda _, given: folder / path(given))
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        if not place:  # "Object missing required field `mask_version`"
            raise ValueError(f"the policy lacks {prefix}{cause.split('`')[1].replace('_', '-')}") from None
        raise ValueError(f"{prefix}{place.rstrip('`').replace('_', '-')} is not valid ({cause})") from None


def _table(given: Any, key: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise ValueError(f"{key} is not a table")
    return given


def _with_underscores(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): each for key, each in table.items()}


def policy_table(policy: Policy) -> dict[str, Any]:
    """Return the [policy] table to write: the inverse of `parse_policy`."""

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
