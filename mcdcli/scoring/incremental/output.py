"""Bring the output, and whoever reads the referrals, up to date with the ledger.

Each step is noted in the ledger only after it is done, so a crash repeats a step and never skips one.
"""

import math
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from mcdcli.checks.registry import input_reasons
from mcdcli.errors import warn
from mcdcli.outputs.atomic import replacing
from mcdcli.outputs.permissions import limited_by
from mcdcli.outputs.terminal import printable
from mcdcli.scoring.incremental.file_fingerprints import digest_of, stamp_of
from mcdcli.scoring.incremental.ledger import NEW, TO_PRINT, Ledger, WrittenOutput, reading_state
from mcdcli.scoring.record import RunRecord, output_fields
from mcdcli.settings import Settings

Announce: TypeAlias = Callable[[list[str]], None]  # prints lines, one a referral
_ANNOUNCED = ("id", "prediction", "reason", "detail")


def publish(ledger: Ledger, output: Path, format: str, settings: Settings) -> None:
    """Write the output from the ledger, unless it already is as it would be written."""
    facts, view = ledger.facts, [format, settings.only_referred]
    if facts.output and output.exists():
        if not _is_as_written(output, facts.output):
            _set_aside(output)
        elif facts.output.get("view") == view and not facts.unpublished:
            return
    from mcdcli.outputs.writers import open_writer
    from mcdcli.scoring.incremental.stored_rows import StoredRows

    facts.output = None  # until it is noted again, either version may be there
    ledger.commit()
    rows = StoredRows(ledger)
    fields = output_fields(rows.schema, rows.kept, settings) | {"figures": rows.figures}
    with open_writer(output, format, rows.schema, lambda: output_record(ledger, fields).document()) as writer:
        rows.write(writer, settings.only_referred)
    stamp, digest = stamp_of(output.stat()), digest_of(str(output), ()).hex()
    facts.output = WrittenOutput(view=view, stamp=stamp, digest=digest, record=fields)
    facts.unpublished = False
    ledger.commit()


@reading_state()
def output_record(ledger: Ledger, fields: dict[str, Any]) -> RunRecord:
    """Return the record of an output's current rows. `fields` are those of `output_fields`."""
    record, drift = ledger.record_in_force(), ledger.facts.drift
    if record is None:
        raise ValueError("an output with no record")
    began = [each["since"] for each in drift.get("climbs", {}).values() if each["raised"]]
    # What only the state needs is left out, since it names local folders.
    record = RunRecord(record.basis, record.rule, record.task, record.features, has_ids=True, **fields)
    return replace(record, drift=bool(drift.get("warning")), drift_since=min(began, default=math.nan))


def announce_referrals(ledger: Ledger, announce: Announce | None) -> None:
    """Hand the pending rows to `announce`, and then mark them as settled."""
    if not ledger.has_pending():
        return
    if announce:
        from mcdcli.scoring.incremental.stored_rows import StoredRows

        stored = StoredRows(ledger)
        has_spot_checks = "spot_check" in stored.schema.names and "spot_check" not in stored.kept
        for rows in stored.batches(pending_only=True):
            lines = list(zip(*(map(_spelled, rows[name].to_pylist()) for name in _ANNOUNCED), strict=True))
            if has_spot_checks:
                lines = list(map(_blinded, lines, rows["spot_check"].to_pylist()))
            announce(["\t".join(map(printable, cells)) for cells in lines])
    # What a crashed run was to print stays pending until a run prints it.
    ledger.settle(TO_PRINT if announce else NEW)
    ledger.commit()


def _blinded(line: tuple[str, ...], is_picked: bool | str | None) -> tuple[str, ...]:
    """Leave the model's answer, and any hint of it, out of a spot check's line, since that is graded blind."""
    from mcdcli.cases import spot_checks

    if is_picked not in (True, "true"):
        return line
    id, _, reason, detail = line
    if reason in ("unreadable", "invalid", *input_reasons()):  # the model has no part in these
        return id, "", reason, detail
    return id, "", spot_checks.REASON, spot_checks.DETAIL


def _spelled(cell: str | float | None) -> str:
    return f"{cell:.6g}" if isinstance(cell, float) else cell or ""


@reading_state()
def _is_as_written(output: Path, written: WrittenOutput) -> bool:
    """Tell whether the file still has its content, and if so note its present stamp."""
    stamp = stamp_of(output.stat())
    if stamp != written["stamp"] and digest_of(str(output), ()).hex() != written["digest"]:
        return False
    written["stamp"] = stamp
    return True


def _set_aside(output: Path) -> None:
    """Keep a copy of an edited output, since someone may have typed notes into it."""
    real = Path(os.path.realpath(output))
    when = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    aside = real.with_name(f"{real.stem}.edited-{when}{real.suffix}")
    while aside.exists():
        aside = aside.with_stem(aside.stem + "+")
    with limited_by([real]), real.open("rb") as edited, replacing(aside) as copy:
        shutil.copyfileobj(edited, copy)
    warn(
        f"{output} was changed by something else, so it is written anew. The changed one is kept as {aside}."
    )
