"""What a policy file holds beside ordinary settings: its [policy] table."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.settings import values as v

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Policy:
    model_hashes: tuple[str, ...]  # the model's, then each further member's
    mask_version: int
    temperature: float = 1.0
    interval_scale: float | None = None  # conformal: `lower` and `upper` lie this many √total from the mean
    novelty_file: Path | None = None
    novelty_limit: float | None = None  # refer as `novel` above this
    calibration_items: int = 0  # how many items calibration saw,
    calibration_referred: int = 0  # and how many of them this rule refers
    novelty_hash: str | None = None  # SHA-256 of `novelty_file`
    promise: str = ""  # the guarantee, in words


_PARSERS: dict[str, v.Parser] = {
    "model_hashes": v.each(v.text),
    "mask_version": v.whole(0),
    "temperature": v.above_zero,
    "interval_scale": v.number,
    "novelty_file": v.path,
    "novelty_limit": v.number,
    "calibration_items": v.whole(0),
    "calibration_referred": v.whole(0),
    "novelty_hash": v.text,
    "promise": str,
}
_AGAIN = "Run mcdcli calibrate again"


def parse_policy(table: Any, file: Path) -> Policy:
    """`novelty-file` is relative to the policy file."""
    version = table.get("format") if isinstance(table, Mapping) else None
    if not isinstance(version, int) or version < 1:
        raise UsageError(f"{file}: policy is not a table that calibrate wrote. Name a policy with --config.")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{file} is a policy of format {version}, and this mcdcli reads up to {FORMAT_VERSION}. "
            "Upgrade mcdcli, or run mcdcli calibrate again."
        )
    found = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name in ("format", "seal"):
            continue
        if name not in _PARSERS:
            raise UsageError(f"{file}: a policy has no {key}. {_AGAIN}.")
        try:
            found[name] = _PARSERS[name](value)
        except ValueError as error:
            raise UsageError(f"{file}: {key} {error}. {_AGAIN}.") from error
    novelty = {"novelty_file", "novelty_hash", "novelty_limit"}
    needed = {"model_hashes", "mask_version"} | (novelty if novelty & found.keys() else set())
    if missing := sorted(needed - found.keys()):
        raise UsageError(f"{file}: the policy lacks {missing[0].replace('_', '-')}. {_AGAIN}.")
    if "novelty_file" in found:
        found["novelty_file"] = file.parent / found["novelty_file"]
    return Policy(**found)


def policy_table(policy: Policy) -> dict[str, Any]:
    """The inverse of `parse_policy`, for a novelty file that lies beside the policy."""
    found = asdict(policy) | {"model_hashes": list(policy.model_hashes)}
    if policy.novelty_file:
        found["novelty_file"] = policy.novelty_file.name
    table = {name.replace("_", "-"): value for name, value in found.items() if value is not None}
    return {"format": FORMAT_VERSION, **table}
