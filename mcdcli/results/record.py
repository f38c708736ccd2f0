"""The record of what made a results file."""

import hashlib
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mcdcli.errors import McdcliError
from mcdcli.scoring.incremental.ledger import peek_ledger
from mcdcli.scoring.incremental.stamps import digest_of
from mcdcli.scoring.record import FORMAT_VERSION, record_beside
from mcdcli.scoring.request import RunOptions
from mcdcli.tasks import Task, stored_task


@dataclass(frozen=True)
class Record:
    """What made the current rows."""

    values: dict[str, Any]  # those of `basis_of` and `rule_values`
    readout: Task
    features: list[str]
    only_referred: bool
    kept: list[str]  # the columns that were copied from the input
    has_ids: bool  # the inputs are known to have named their items
    drift: bool  # the inputs are judged to have changed since calibration,
    drift_since: float  # as from the run that ended at this time, in seconds; NaN for all the rows
    inferred: bool  # it was read off the rows, and so has only the values that they show
    complete: bool  # the readout names every class; an empty name stands for one that no row shows
    ordered: bool  # each stands at its place in the model

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            values=stored["basis"] | stored["rule"],
            readout=stored_task(stored["readout"]),
            features=stored["features"],
            only_referred=stored["only_referred"],
            kept=stored["kept"],
            has_ids=stored.get("has_ids", False),
            drift=bool(stored.get("drift")),
            drift_since=stored.get("drift_since", math.nan),
            inferred=stored.get("inferred", False),
            complete=stored.get("complete", True),
            ordered=stored.get("ordered", True),
        )


def stored_record(results: Path) -> dict[str, Any] | None:
    """Read the record of these very rows. One that is missing, damaged, locked or of other rows gives None."""
    for read in (_of_state, _of_plain_run) if results.is_file() else ():
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, McdcliError):
            if stored := read(results):
                Record.of({"kept": []} | stored)  # any damage shows here
                return stored
    return None


def _of_plain_run(results: Path) -> dict[str, Any] | None:
    found: dict[str, Any] = json.loads(record_beside(results).read_bytes())
    with results.open("rb") as file:
        is_of_rows = hashlib.file_digest(file, "sha256").hexdigest() == found["digest"]
    return found if is_of_rows and found["format"] <= FORMAT_VERSION else None


def _of_state(results: Path) -> dict[str, Any] | None:
    state = RunOptions(results).state
    if state is None or not state.is_file():
        return None
    with peek_ledger(state) as ledger:
        written, is_behind, setups = ledger.fact("output"), ledger.fact("unpublished"), ledger.setups()
        drift = ledger.fact("drift") or {}
    if is_behind or written["digest"] != digest_of(str(results), ()).hex():
        return None
    began = [climb["since"] for climb in drift.get("climbs", {}).values() if climb["raised"]]
    facts = {"drift": drift.get("warning"), "drift_since": min(began, default=math.nan)}
    return {**setups[max(setups)], **written, **facts, "has_ids": True, "only_referred": written["view"][1]}
