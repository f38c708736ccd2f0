"""CPU time to read a table into the model's input, beside pyarrow alone on the clean file.

python benchmarks/reading.py
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.csv

from mcdcli.inputs.kinds import open_source
from mcdcli.inputs.source import Opening
from mcdcli.settings import Settings
from mcdcli.types import InputSpec

ROWS, COLUMNS, ROUNDS = 100_000, 30, 5


def clean_lines() -> list[str]:
    values = np.random.default_rng(0).normal(size=(ROWS, COLUMNS))
    rows = (f"P{at}," + ",".join(f"{value:.6f}" for value in row) for at, row in enumerate(values.tolist()))
    return ["id," + ",".join(f"f{at}" for at in range(COLUMNS)), *rows]


def every_thousandth(lines: list[str], change: Callable[[str], str]) -> str:
    return "\n".join(change(line) if at % 1000 == 999 else line for at, line in enumerate(lines))


def with_pyarrow(path: Path) -> None:
    options = pyarrow.csv.ReadOptions(use_threads=False)
    assert sum(map(len, pyarrow.csv.open_csv(path, options))) == ROWS


def with_mcdcli(path: Path) -> None:
    source = open_source(Opening([str(path)], [InputSpec((COLUMNS,))], Settings()))
    assert sum(len(shard.load()) for shard in source.shards(4096)) == ROWS


def main() -> None:
    lines = clean_lines()
    forms = {
        "clean": "\n".join(lines),
        "semicolons, decimal commas, CRLF": "\r\n".join(lines).replace(",", ";").replace(".", ","),
        "quoted ids": "\n".join('"' + line.replace(",", '",', 1) for line in lines),
        "an empty cell in 1 row of 1,000": every_thousandth(
            lines, lambda line: line.rpartition(",")[0] + ","
        ),
        "a short row in 1,000": every_thousandth(lines, lambda line: line.rpartition(",")[0]),
    }
    with tempfile.TemporaryDirectory() as folder:
        jobs = {"pyarrow alone, clean": partial(with_pyarrow, Path(folder, "0.csv"))}
        for at, (label, text) in enumerate(forms.items()):
            Path(folder, f"{at}.csv").write_bytes(text.encode())
            jobs[label] = partial(with_mcdcli, Path(folder, f"{at}.csv"))
        best = dict.fromkeys(jobs, float("inf"))
        for _ in range(ROUNDS):
            for label, job in jobs.items():
                start = time.process_time()
                job()
                best[label] = min(best[label], time.process_time() - start)
    print("| File | CPU seconds per million rows | Times pyarrow's |\n|---|---|---|")
    for label, seconds in best.items():
        print(f"| {label} | {seconds * 1e6 / ROWS:.1f} | {seconds / next(iter(best.values())):.2f} |")


if __name__ == "__main__":
    main()
