"""Which format a run writes. Light, so that a wrong suffix is refused before anything is loaded."""

import sys
from pathlib import Path

from mcdcli.errors import UsageError
from mcdcli.settings import Settings

_BY_SUFFIX = {f".{name}": name for name in ("csv", "tsv", "jsonl", "parquet")}
_BY_SUFFIX |= {".tab": "tsv", ".ndjson": "jsonl", ".pq": "parquet"}


def output_format(path: Path | None, settings: Settings) -> str:
    """Return csv, tsv, jsonl, parquet or table. None stands for standard output."""
    if path is None or str(path) == "-":
        terminal = sys.stdout.isatty()
        if settings.format == "parquet" and terminal:
            raise UsageError("Parquet is not for a terminal; name a file with -o results.parquet.")
        return settings.format or ("table" if terminal else "csv")
    if path.is_dir():
        raise UsageError(f"-o names the folder {path}; name a file, such as {path / 'results.csv'}.")
    found = settings.format or names_format(path)
    if found is None and path.exists() and not path.is_file():
        return "csv"
    if found is None:
        raise UsageError(
            f"The suffix of {path} names no format; use .csv, .tsv, .jsonl or .parquet, or add --format."
        )
    if found == "parquet" and is_gzip(path):
        raise UsageError(f"Parquet is already compressed; drop .gz from {path}.")
    return found


def names_format(path: Path) -> str | None:
    return _BY_SUFFIX.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
