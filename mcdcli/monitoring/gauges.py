"""A run's gauges in Prometheus's text format, for node_exporter's textfile collector."""

import re
from collections.abc import Mapping
from pathlib import Path

from mcdcli.outputs.atomic import replacing

GAUGES = {
    "last_run_timestamp_seconds": "When the last run ended, well or badly.",
    "last_success_timestamp_seconds": "When a run last wrote all its results; 0 if none has.",
    "duration_seconds": "How long the last run took.",
    "exit_status": "The last run's exit status.",
    "items_scored": "Items that the last run gave figures.",
    "items_referred": "Items of the last run that went to review, failed ones included.",
    "items_failed": "Items that the last run could not score.",
    "files_waiting": "Files that were still being written, and wait for the next run.",
    "places_missing": "Folders that were emptied at once, and links that lead nowhere: a share may be unmounted.",
    "drift": "1 while the inputs are judged to have changed since calibration.",
}


def write_metrics(path: Path, values: Mapping[str, float]) -> None:
    """`values` has every gauge. The label keeps apart the files of several jobs in one collector."""
    name = path.stem.encode(errors="replace").decode()
    label = name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    with replacing(path, public=True) as file:
        for gauge, meaning in GAUGES.items():
            lines = f"# HELP mcdcli_{gauge} {meaning}\n# TYPE mcdcli_{gauge} gauge\n"
            file.write(f'{lines}mcdcli_{gauge}{{name="{label}"}} {round(values[gauge], 3)}\n'.encode())


def earlier_value(path: Path, gauge: str) -> float:
    """What an earlier run wrote, which a failed run carries over."""
    try:
        text = path.read_text("utf-8", "replace") if path.is_file() else ""
    except OSError:
        return 0
    found = re.search(rf"^mcdcli_{gauge}\S.* (\d+(\.\d+)?)$", text, re.MULTILINE)
    return float(found[1]) if found else 0
