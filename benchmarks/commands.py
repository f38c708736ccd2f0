"""The whole command, from process start to finished file."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.targets import Result

SAMPLES = Path(__file__).resolve().parent.parent / "sample_models"
FORMATS = (".onnx", ".pt")
# A child starts with its parent's peak memory, so a small process in between does the measuring.
_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    processor_seconds: float
    peak_memory: float


def python(*arguments: object) -> Cost:
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    return Cost(*map(float, subprocess.check_output(command).split()))


class Commands:
    def __init__(self, folder: Path, data: Path, threads: int) -> None:
        self.folder, self.idrid, self.threads = folder, data / "idrid", threads
        self.output = folder / "ours.csv"

    def score(self, model: str | Path, *arguments: object) -> Cost:
        fixed = ("-o", self.output, "--quiet", "--device", "cpu", "--threads", self.threads)
        return python("-m", "mcdcli", "score", self.folder / model, *arguments, *fixed)

    def table(self) -> Iterator[Result]:
        for rows in (10, 1_000_000):
            self.write_table(rows)
        for suffix in FORMATS:
            self.score(f"mlp{suffix}", self.folder / "10.csv", "--task", "binary")
        ratios = self._against_hand("table", "mlp", self.folder / "1000000.csv", "--task", "binary")
        yield Result("1,000,000 rows, CSV to CSV: speed-up over pandas and the plain loop", ratios, least=7)

    def images(self) -> Iterator[Result]:
        photos = self.folder / "photos"
        photos.mkdir(exist_ok=True)
        for path in (*self.idrid.glob("train/*.jpg"), *self.idrid.glob("test/*.jpg")):
            (photos / f"{path.parent.name}-{path.name}").write_bytes(path.read_bytes())
        for suffix in FORMATS:
            self.score(f"resnet{suffix}", next(photos.iterdir()), "--pixels", "imagenet")
        ratios = self._against_hand("images", "resnet", photos, "--pixels", "imagenet")
        yield Result(
            "IDRiD through ResNet-18: speed-up over a DataLoader and the plain loop", ratios, least=20
        )

    def large_jpegs(self) -> Iterator[Result]:
        large = self.folder / "large"
        large.mkdir(exist_ok=True)
        for copy in range(20):
            for path in self.idrid.glob("full-size/*.jpg"):
                (large / f"{copy}-{path.name}").write_bytes(path.read_bytes())
        for title, model in (("ResNet-18", "resnet.onnx"), ("EfficientNet-B0", "efficientnet.onnx")):
            yield from self._fast_decode(title, model, large)

    def _fast_decode(self, title: str, model: str, large: Path) -> Iterator[Result]:
        costs = {}
        self.score(model, next(large.iterdir()), "--pixels", "imagenet")
        for _ in range(3):
            for flags in ((), ("--fast-decode",)):
                costs.setdefault(flags, []).append(self.score(model, large, "--pixels", "imagenet", *flags))
        default, fast = (sorted(each, key=lambda cost: cost.seconds)[1] for each in costs.values())
        print(f"240 large JPEGs through {title}: {default.seconds:.1f} s, fast {fast.seconds:.1f} s")
        busy = default.processor_seconds / default.seconds
        yield Result(f"12-megapixel JPEGs through {title}: cores busy", [busy], least=0.9 * self.threads)
        yield Result("The same: speed-up of --fast-decode", [default.seconds / fast.seconds], least=2.5)

    def start_up(self) -> Iterator[Result]:
        image = min((SAMPLES / "digits/images").iterdir())
        runs = [
            lambda suffix=suffix: self.score(SAMPLES / f"digits/digits{suffix}", image) for suffix in FORMATS
        ]
        runs.append(lambda: python("-c", "import torch"))
        times = [[run().seconds for run in runs] for _ in range(8)][1:]  # the first round fills the cache
        *ours, torch = map(statistics.median, zip(*times, strict=True))
        print(f"One image: {ours[0]:.2f} s and {ours[1]:.2f} s; import torch: {torch:.2f} s")
        yield Result(
            "One image, digit model: time against `import torch`", [each / torch for each in ours], most=0.5
        )

    def memory(self) -> Iterator[Result]:
        self.write_table(10_000)
        photos = sorted(self.idrid.glob("test/*.jpg"))[:4]
        for title, name, arguments in (
            ("MLP", "mlp", (self.folder / "10000.csv", "--task", "binary")),
            ("EfficientNet-B0", "efficientnet", (*photos, "--pixels", "imagenet")),
            ("4 conv blocks", "blocks", (*photos, "--pixels", "imagenet")),
        ):
            ratios = []
            for suffix in FORMATS:
                _, few, many = (
                    self.score(name + suffix, *arguments, "-T", passes) for passes in (20, 20, 1000)
                )
                ratios.append(many.peak_memory / few.peak_memory)
            yield Result(f"{title}: peak memory at T = 1,000 against T = 20", ratios, most=1.5)

    def write_table(self, rows: int) -> None:
        values = np.random.default_rng(0).normal(size=(30, rows)).round(4)
        columns = {"id": np.arange(rows)} | {f"x{at}": column for at, column in enumerate(values)}
        pyarrow.csv.write_csv(pa.table(columns), self.folder / f"{rows}.csv")

    def _against_hand(self, kind: str, name: str, source: Path, *flags: str) -> list[float]:
        """The slow rival runs once, between two rounds of ours."""
        before = [self.score(name + suffix, source, *flags).seconds for suffix in FORMATS]
        theirs = python(
            "-m", "benchmarks.by_hand", kind, self.folder, source, self.folder / "theirs.csv", self.threads
        )
        after = [self.score(name + suffix, source, *flags).seconds for suffix in FORMATS]
        ours, hand = (pd.read_csv(self.folder / file) for file in ("ours.csv", "theirs.csv"))
        error = (ours["mean"] - hand["mean"]).abs().mean() / hand["std"].mean()
        if len(ours) != len(hand) or error > 0.5 or not 0.6 < ours["std"].mean() / hand["std"].mean() < 1.4:
            raise SystemExit(f"The two {kind} results disagree: means differ by {error:.2f} of the spread")
        seconds = np.mean([before, after], axis=0)
        print(
            f"{len(ours):,} items: {seconds[0]:.1f} s and {seconds[1]:.1f} s; by hand {theirs.seconds:.1f} s"
        )
        return list(theirs.seconds / seconds)
