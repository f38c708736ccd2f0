"""What `score` was asked to do."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from mcdcli.errors import UsageError
from mcdcli.inputs.kinds import input_kind, with_kept_named
from mcdcli.inputs.source import Input
from mcdcli.scoring.record import record_beside
from mcdcli.settings import Settings
from mcdcli.settings import values as v
from mcdcli.settings.declarations import FOLDERS
from mcdcli.settings.options import declare
from mcdcli.tasks import Task

DEFAULT_SETTLE = 5.0

_unattended = partial(declare, "Unattended runs")


def _seconds(value: Any) -> float:
    if not 0 <= (seconds := v.float_or_nan(value)) < math.inf:
        raise ValueError(f"takes a number of seconds from 0 up, not {value}")
    return seconds


# fmt: off
@dataclass(frozen=True)
class RunOptions:
    output: Path | None = declare(
        "Results", None, lambda value: None if str(value) == "-" else v.path(value), "FILE",
        "Write .csv, .tsv, .jsonl or .parquet, whole or not at all. Default: standard output.", short="-o")
    incremental: bool = _unattended(
        False, v.switch, "", "Score only what is new or changed; keep the state in <output>.state.")
    settle: float | None = _unattended(
        None, _seconds, "SECONDS", f"Younger files wait for the next run. Default: {DEFAULT_SETTLE:g}.")
    rescore: bool = _unattended(
        False, v.switch, "", "Score everything again, as a changed model or setting requires.")
    print_referrals: bool = _unattended(
        False, v.switch, "", "Print the items that became referred, for cron's mail.")
    print_class: tuple[str, ...] = _unattended(
        (), v.names, "A,B", "With --print-referrals, also print the new items that are predicted as these.")
    metrics_file: Path | None = _unattended(
        None, v.path, "FILE.prom", "Write Prometheus gauges of the run.")
    scheduler: str | None = _unattended(
        None, str, "ADDRESS", "Score on a Dask cluster, such as tls://host:8786.")
# fmt: on

    @property
    def state(self) -> Path | None:
        """Where `--incremental` keeps its state. Every spelling of one output leads to one file."""
        return Path(f"{os.path.realpath(self.output)}.state") if self.output else None

    @property
    def record(self) -> Path | None:
        """Where a plain run says what made its output. A device or a pipe gets none."""
        output = self.output
        if output is None or self.incremental or str(output).startswith("/dev/"):
            return None
        return None if output.exists() and not output.is_file() else record_beside(output)

    @property
    def destinations(self) -> list[tuple[str, Path | None]]:
        named = [("-o", self.output), ("--metrics-file", self.metrics_file)]
        return [*named, ("-o's state", self.state), ("-o's record", self.record)]


@dataclass(frozen=True)
class Request:
    model: Path
    inputs: tuple[Input, ...]
    settings: Settings
    options: RunOptions

    @property
    def written(self) -> list[Path]:
        """The paths that must not be read back, if they lie in an input folder."""
        journal = Path(f"{self.options.state}-journal") if self.options.state else None
        paths = (*(path for _, path in self.options.destinations), journal, self.settings.maps)
        return [path for path in paths if path]

    def with_passes(self, outcome: Mapping[str, Any]) -> Self:
        """Return the request with the settings that -T auto came to."""
        return replace(self, settings=replace(self.settings, **outcome))


def with_kept_columns(inputs: Sequence[Input], settings: Settings) -> Settings:
    """Spell out the globs of --keep, and add the column of the policy's groups, which an audit needs."""
    settings = with_kept_named(inputs, settings)
    policy = settings.policy
    if policy is None or policy.group in (None, FOLDERS, *settings.keep):
        return settings
    if input_kind(inputs, settings).has_columns(settings):
        return replace(settings, keep=(*settings.keep, str(policy.group)))
    if policy.needs_group:
        raise UsageError(
            f"The policy's promise is for each {policy.group}, and these inputs do not say which they are of. List "
            "the pictures in a table with that column, and give --image-column; or calibrate with --group folders."
        )
    return settings


def refuse_empty_selection(task: Task, settings: Settings) -> None:
    """Refuse --only-referred where no rule refers, since an empty file would read as an all-clear."""
    has_threshold = settings.threshold is not None or task.default_thresholds()
    if settings.only_referred and not has_threshold and not (settings.policy and settings.policy.checks):
        raise UsageError(
            "--only-referred would write no scored row, as regression has no default threshold. Give "
            "--threshold std=X in the target's units, or run `mcdcli calibrate`."
        )
