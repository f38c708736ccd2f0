"""The record of what made a results file, if there is one that belongs to these very rows."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcdcli.errors import McdcliError
from mcdcli.records import Readout
from mcdcli.scoring.incremental.ledger import peek_ledger
from mcdcli.scoring.incremental.setup import stored_setup
from mcdcli.scoring.incremental.stamps import digest_of
from mcdcli.scoring.record import FORMAT_VERSION, record_beside
from mcdcli.scoring.request import RunOptions


@dataclass(frozen=True)
class Record:
    """Of the current rows."""

    values: dict[str, Any]  # those of `basis_of` and `rule_values`
    readout: Readout
    features: list[str]
    only_referred: bool


def read_record(results: Path) -> Record | None:
    """One that is missing, damaged, locked or of other rows tells nothing, and the results open without it."""
    for read in (_of_state, _of_plain_run) if results.is_file() else ():
        with suppress(OSError, ValueError, LookupError, TypeError, McdcliError):
            if record := read(results):
                return record
    return None


def _of_plain_run(results: Path) -> Record | None:
    found = json.loads(record_beside(results).read_bytes())
    with results.open("rb") as file:
        if (
            found["format"] > FORMAT_VERSION
            or hashlib.file_digest(file, "sha256").hexdigest() != found["digest"]
        ):
            return None
    readout = Readout.of(found["readout"])
    return Record(found["basis"] | found["rule"], readout, found["features"], found["only_referred"])


def _of_state(results: Path) -> Record | None:
    state = RunOptions(results).state
    if state is None or not state.is_file():
        return None
    with peek_ledger(state) as ledger:
        written, is_behind, setups = ledger.fact("output"), ledger.fact("unpublished"), ledger.setups()
        setup = stored_setup(setups[max(setups)])
    if is_behind or written["digest"] != digest_of(str(results), ()).hex():
        return None
    return Record(setup.basis | setup.rule, setup.meaning(), setup.features, written["view"][1])
