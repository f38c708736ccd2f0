"""Bring the output, and whoever reads the referrals, up to date with the ledger.

Each step is noted in the ledger only after it is done, so a crash repeats a step and never skips one.
"""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from mcdcli.errors import warn
from mcdcli.outputs.atomic import replacing
from mcdcli.outputs.permissions import limited_by
from mcdcli.scoring.incremental.ledger import NEW, TO_PRINT, Ledger, reading_state
from mcdcli.scoring.incremental.stamps import digest_of, stamp_of

Announce: TypeAlias = Callable[[list[tuple[str, ...]]], None]  # takes each referral's ANNOUNCED cells
ANNOUNCED = ("id", "prediction", "reason", "detail")
_OF_THE_INPUT = (
    "unreadable",
    "invalid",
    "quality",
    "range",
    "partial",
)  # reasons that the model has no part in


def publish(ledger: Ledger, output: Path, format: str, only_referred: bool) -> None:
    """Leaves the output untouched if it is as the ledger would write it."""
    written = ledger.fact("output")
    view = [format, only_referred]
    if written and output.exists():
        if not _is_as_written(ledger, output):
            _set_aside(output)
        elif written.get("view") == view and not ledger.fact("unpublished"):
            return
    from mcdcli.outputs.writers import open_writer
    from mcdcli.scoring.incremental.rendering import Rendering

    ledger.set_fact("output", None)  # until it is noted again, either version may be there
    ledger.commit()
    rendering = Rendering(ledger)
    with open_writer(output, format, rendering.schema) as writer:
        rendering.write(writer, only_referred)
    stamp, digest = stamp_of(output.stat()), digest_of(str(output), ()).hex()
    columns = {"columns": rendering.schema.names, "kept": rendering.kept}
    ledger.set_fact("output", {"view": view, "stamp": stamp, "digest": digest} | columns)
    ledger.set_fact("unpublished", None)
    ledger.commit()


def announce_referrals(ledger: Ledger, announce: Announce | None) -> None:
    if not ledger.owes():
        return
    if announce:
        from mcdcli.scoring.incremental.rendering import Rendering

        rendering = Rendering(ledger)
        has_picks = "spot_check" in rendering.schema.names and "spot_check" not in rendering.kept
        for rows in rendering.batches(owed_only=True):
            lines = list(zip(*(map(_spelled, rows[name].to_pylist()) for name in ANNOUNCED), strict=True))
            if has_picks:
                lines = list(map(_blinded, lines, rows["spot_check"].to_pylist()))
            announce(lines)
    # What a crashed run was to print stays owed until a run prints it.
    ledger.settle(TO_PRINT if announce else NEW)
    ledger.commit()


def _blinded(line: tuple[str, ...], is_picked: bool | str | None) -> tuple[str, ...]:
    """A spot check is graded blind, so its line neither gives the model's answer nor hints at it."""
    from mcdcli.cases import spot_checks

    if is_picked not in (True, "true"):
        return line
    id, _, reason, detail = line
    return (
        (id, "", reason, detail)
        if reason in _OF_THE_INPUT
        else (id, "", spot_checks.REASON, spot_checks.DETAIL)
    )


def _spelled(cell: str | float | None) -> str:
    return f"{cell:.6g}" if isinstance(cell, float) else cell or ""


@reading_state()
def _is_as_written(ledger: Ledger, output: Path) -> bool:
    written, stamp = ledger.fact("output"), stamp_of(output.stat())
    if stamp != written["stamp"] and digest_of(str(output), ()).hex() != written["digest"]:
        return False
    ledger.set_fact("output", written | {"stamp": stamp})
    return True


def _set_aside(output: Path) -> None:
    """Someone may have typed notes into it."""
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
