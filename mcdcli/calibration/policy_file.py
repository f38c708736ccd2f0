"""Writes a policy: a complete settings file, with its checks' files and any int8 trunk beside it."""

import hashlib
import io
import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from mcdcli.checks.check import Check
from mcdcli.outputs.atomic import replace_together
from mcdcli.outputs.terminal import printable
from mcdcli.settings import Settings, plain_values
from mcdcli.settings.policy import INT8, StoredCheck, StoredFile, policy_table
from mcdcli.settings.seal import bears_on_guarantee, seal_of


def write_policy(
    path: Path,
    settings: Settings,
    checks: Sequence[Check],
    comments: Sequence[str],
    int8: bytes | None = None,
) -> list[Path]:
    """Write the policy and its files, and return their paths. All are written before any replaces an earlier one."""
    assert settings.policy is not None
    stored, files = dict(settings.policy.checks), {}
    for check in checks:
        arrays, beside = io.BytesIO(), file_beside(path, check.name)
        np.savez(arrays, **check.save())  # type: ignore[arg-type]
        files[beside] = arrays.getvalue()
        stored[check.name] = StoredCheck(check.limit, beside, hashlib.sha256(files[beside]).hexdigest())
    policy = replace(settings.policy, checks=stored)
    if int8:
        files[beside := file_beside(path, INT8)] = int8
        policy = replace(policy, int8=StoredFile(beside, hashlib.sha256(int8).hexdigest()))
    document = stored_settings(settings, path.parent) | {"policy": policy_table(policy)}
    document["policy"]["seal"] = seal_of(document)
    header = "\n#\n".join(
        textwrap.fill(
            printable(each), 100, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False
        )
        for each in comments
    )
    files = {path: f"{header}\n\n{tomli_w.dumps(document)}".encode()} | files
    replace_together(files)
    return list(files)


def file_beside(policy: Path, table: str) -> Path:
    return policy.with_name(f"{policy.stem}.{table}.npz")


def completed(settings: Settings, resolved: Mapping[str, Any], label_columns: Sequence[str]) -> Settings:
    """Return settings that need no other file, without the flags that only picked this run's files or its speed.

    An --include that chose the labelled images would otherwise make `score` skip new ones in silence.
    """
    untyped = settings.with_layer("flag", {})
    picking = ("include", "exclude", "id_root", "image_column", "skip_rows", "sheet")
    settings = replace(settings, **{name: getattr(untyped, name) for name in picking})
    # The features are named now, and new tables will have no labels.
    kept = tuple(name for name in settings.keep if name not in label_columns)
    settings = replace(
        settings,
        scaler=None,
        ignore_columns=(),
        keep=kept,
        device="auto",
        engine="auto",
        compile=False,
        batch_size=None,
        threads=None,
    )
    return replace(settings, **resolved)


def stored_settings(settings: Settings, folder: Path, with_defaults: bool = True) -> dict[str, Any]:
    """Return the settings to store, `with_defaults` where the figures rest on those, since they may change."""
    defaults, stored = Settings(), {}
    for name, value in plain_values(settings).items():
        given = getattr(settings, name)
        is_spelled_out = with_defaults and given not in (None, ()) and bears_on_guarantee(name)
        if given == getattr(defaults, name) and not is_spelled_out:
            continue
        if isinstance(given, Path):
            value = _from(folder, given)
        elif name == "ensemble":
            value = [_from(folder, member) for member in given]
        stored[name.replace("_", "-")] = value
    return stored


def _from(folder: Path, path: Path) -> str:
    """Return a path relative to a settings file's folder."""
    return Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()
