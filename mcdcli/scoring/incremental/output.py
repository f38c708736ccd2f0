"""Bring the output, and whoever reads the referrals, up to date with the ledger.

Each step is noted in the ledger only after it is done, so a crash repeats a step and never skips one.
"""

import hashlib
import math
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from mcdcli.checks.registry import input_reasons
from mcdcli.errors import McdcliError, warn
from mcdcli.outputs.atomic import extending, replacing
from mcdcli.outputs.formats import is_gzip
from mcdcli.outputs.permissions import limited_by
from mcdcli.outputs.terminal import printable
from mcdcli.scoring.incremental.file_fingerprints import digest_of, stamp_of
from mcdcli.scoring.incremental.ledger import NEW, TO_PRINT, Ledger, WrittenOutput, reading_state
from mcdcli.scoring.record import RunRecord, output_fields
from mcdcli.settings import Settings
from mcdcli.version import __version__

if TYPE_CHECKING:
    import pyarrow as pa

Announce: TypeAlias = Callable[[list[str]], None]  # prints lines, one a referral
_ANNOUNCED = ("id", "prediction", "reason", "detail")
_CHUNK_BYTES = 1 << 19


def publish(ledger: Ledger, output: Path, format: str, settings: Settings) -> None:
    """Write the output from the ledger, unless it already is as it would be written."""
    facts, view = ledger.facts, [format, settings.only_referred]
    found = facts.output if output.exists() else None
    if found and not _is_as_written(output, found):
        found = _as_it_is(output, view, {})  # so that this version is set aside only once
        _set_aside(output)
        ledger.note_change()
    if found and found.get("view") == view and not facts.unpublished:
        return
    facts.output = None  # until it is noted again, either version may be there
    ledger.commit()
    try:
        facts.output = _write(ledger, output, format, settings, found)
    except McdcliError:  # it stays, as when a spreadsheet has it open, and may yet be edited
        facts.output = found
        ledger.commit()
        raise
    facts.unpublished = False
    ledger.commit()


def _write(
    ledger: Ledger, output: Path, format: str, settings: Settings, found: WrittenOutput | None
) -> WrittenOutput:
    """Add the new rows to the output that was `found`, if its own rows are still right; or else write them all."""
    from mcdcli.outputs.typed import ChangedTypeError
    from mcdcli.outputs.writers import open_writer
    from mcdcli.scoring.incremental.stored_rows import StoredRows

    facts, rows, view = ledger.facts, StoredRows(ledger), [format, settings.only_referred]
    fields = output_fields(rows.schema, rows.kept, settings) | {"figures": rows.figures}
    form = [__version__, *view, str(rows.schema)]
    is_lines = format in ("csv", "tsv", "jsonl") and not is_gzip(output)
    if found and is_lines and facts.shown and facts.shown[1:] == form:
        new = rows.from_number(facts.shown[0], settings.only_referred)
        written = _extended(output, found, new, format)
        written["record"] = fields
    else:
        try:
            with open_writer(
                output, format, rows.typed_schema, lambda: output_record(ledger, fields).document()
            ) as writer:
                rows.write(writer, settings.only_referred)
        except ChangedTypeError:  # the cell is stored, so every later run would fail too
            if not facts.kept_types:
                raise
            warn(
                f"A table changed its types while it was read, so the kept columns of {output} are now text."
            )
            facts.kept_types = ""
            return _write(ledger, output, format, settings, found)
        written = _as_it_is(output, view, fields)
    facts.shown = [len(rows.history.blocks), *form]
    return written


def _as_it_is(output: Path, view: list[Any], fields: dict[str, Any]) -> WrittenOutput:
    stamp, digest = stamp_of(output.stat()), digest_of(str(output), ()).hex()
    return WrittenOutput(view=view, stamp=stamp, digest=digest, record=fields)


def _extended(
    output: Path, found: WrittenOutput, batches: Iterable["pa.RecordBatch"], format: str
) -> WrittenOutput:
    from mcdcli.outputs.lines import lines_of

    size, checksum = found.get("appended", (0, 0))
    with extending(output) as file:
        if stamp_of(output.stat()) != found["stamp"]:  # so the copy may hold anything
            raise McdcliError(f"{output} was changed while it was being copied; run again.")
        for batch in batches:
            size += file.write(lines := lines_of(batch, format))
            checksum = zlib.crc32(lines, checksum)
    return found | {"stamp": stamp_of(output.stat()), "appended": [size, checksum]}


def has_content(output: Path, written: WrittenOutput) -> bool:
    """Tell whether a file has the very bytes that were written."""
    (size, wanted), digest, checksum = written.get("appended", (0, 0)), hashlib.sha256(), 0
    try:
        with output.open("rb") as file:
            left = os.fstat(file.fileno()).st_size - size
            while left > 0 and (chunk := file.read(min(left, _CHUNK_BYTES))):
                digest.update(chunk)
                left -= len(chunk)
            while chunk := file.read(_CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
    except OSError:
        return False
    return (digest.digest()[:16].hex(), checksum) == (written["digest"], wanted)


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
    if ledger.facts.first_pending is None:
        return
    from mcdcli.scoring.incremental.stored_rows import StoredRows

    stored = StoredRows(ledger)
    if announce:
        has_spot_checks = "spot_check" in stored.schema.names and "spot_check" not in stored.kept
        for rows in stored.batches(stored.history.pending()):
            lines = list(zip(*(map(_spelled, rows[name].to_pylist()) for name in _ANNOUNCED), strict=True))
            if has_spot_checks:
                lines = list(map(_blinded, lines, rows["spot_check"].to_pylist()))
            announce(["\t".join(map(printable, cells)) for cells in lines])
    # What a crashed run was to print stays pending until a run prints it.
    stored.history.settle(TO_PRINT if announce else NEW)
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
    if stamp != written["stamp"] and not has_content(output, written):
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
