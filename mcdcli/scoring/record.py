"""What a results file was made with. A plain run writes it beside the file; a state file holds its own."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcdcli.inputs.text.files import tokenizer_hash
from mcdcli.outputs.atomic import replacing
from mcdcli.settings import DECLARATIONS, Settings, plain_values
from mcdcli.settings.policy import INT8
from mcdcli.tasks import Task

FORMAT_VERSION = 2
# These choose which files are read or which rows are shown, and leave every row true.
# --declared acts only through other settings.
_FREE = {"declared", "include", "exclude", "format", "only_referred"}
BY_CONTENT = {"ensemble", "scaler", "tokenizer", "id_root", "maps", "features"}  # not compared as typed
LIMIT = "_limit"  # ends the name of a check's, in a rule


def basis_of(settings: Settings, models: Sequence[str], mask_version: int) -> dict[str, Any]:
    """Whatever alters figures, ids or columns, in JSON's types. Values that are not set are left out."""
    settings = settings.with_layer("upgrade", {})
    if settings.output_frame == "whole":  # as with none
        settings = replace(settings, output_frame=None)
    defaults, policy = plain_values(Settings()), settings.policy
    basis = {
        name: value
        for name, value in plain_values(settings).items()
        if value != defaults[name]
        and name not in {*_FREE, *BY_CONTENT, *_read_off_ids(settings)}
        and DECLARATIONS[name].effect not in ("referral", "speed")
    }
    basis |= {
        "models": list(models),
        "mask_version": mask_version,
        "scaler": _scaler_hash(settings),
        "tokenizer": policy.tokenizer_hash if policy else tokenizer_hash(settings),
        "maps": True if settings.maps else None,
    }
    if policy:
        basis |= {name: check.hash for name, check in policy.checks.items()}
        basis |= {"interval_scale": policy.interval_scale, "set_limit": policy.set_limit}
        basis[INT8] = policy.int8 and policy.int8.hash
        basis["temperature"] = None if policy.temperature == 1 else policy.temperature
    return {name: value for name, value in basis.items() if value is not None}


def _scaler_hash(settings: Settings) -> str | None:
    if (scaler := settings.scaler) is None:
        return None
    return hashlib.sha256(
        scaler.read_bytes() if isinstance(scaler, Path) else repr(scaler).encode()
    ).hexdigest()


def rule_values(settings: Settings) -> dict[str, Any]:
    """Whatever can change without the model: the referral, and what the ids alone decide."""
    rule: dict[str, Any] = {
        "threshold": None if settings.threshold is None else list(map(list, settings.threshold)),
        "refer_class": list(settings.refer_class),
    }
    checks = settings.policy.checks if settings.policy else {}
    rule |= {name + LIMIT: check.limit for name, check in checks.items() if check.limit is not None}
    if limits := [check.limits for check in checks.values() if check.limits]:
        rule["input_checks"] = hashlib.sha256(json.dumps(limits).encode()).hexdigest()[:16]
    return rule | {
        name: getattr(settings, name) for name in _read_off_ids(settings) if getattr(settings, name)
    }


def _read_off_ids(settings: Settings) -> tuple[str, ...]:
    return ("spot_check",) if settings.case_column else ("spot_check", "case", "case_pattern")


def record_beside(results: Path) -> Path:
    return Path(f"{os.path.realpath(results)}.record")


def write_record(
    results: Path, settings: Settings, basis: dict[str, Any], readout: Task, facts: dict[str, Any]
) -> None:
    """Write a plain run's record, with further `facts`. A digest ties it to these very rows."""
    with results.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    record = {"format": FORMAT_VERSION, "digest": digest, "only_referred": settings.only_referred}
    record |= {"basis": basis, "rule": rule_values(settings), "readout": readout.stored()}
    with replacing(record_beside(results)) as file:
        file.write(json.dumps(record | facts | {"features": settings.features}).encode() + b"\n")
