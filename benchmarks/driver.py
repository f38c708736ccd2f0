"""What the one process that sees every item costs: a cluster's driver, and an idle incremental run.

    python -m benchmarks.driver [idle] [cluster] [passes]

Needs the extra `cluster`, and GNU find. Times are CPU seconds, user and system, so that other work on the
machine matters little. Exits 1 if a target is missed.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path

import psutil

from benchmarks.targets import Result
from mcdcli.api import run_score

SAMPLES = Path(__file__).resolve().parent.parent / "sample_models"
DIGITS, CANCER = SAMPLES / "digits" / "digits.onnx", SAMPLES / "cancer" / "cancer.onnx"
KNOWN_FILES, IDLE_TARGET = 100_000, 5
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
MANY_PASSES, CLUSTER_TARGET = 2000, 3
HEAVY_SECONDS = 0.01  # an item's cost to a worker, for a model such as ResNet-18


def make_images(folder: Path, count: int) -> Path:
    pictures = cycle([path.read_bytes() for path in sorted((SAMPLES / "digits" / "images").glob("*.png"))])
    folder.mkdir()
    for at in range(count):
        (folder / f"scan_{at:06}.png").write_bytes(next(pictures))
    return folder


def make_table(path: Path, count: int) -> Path:
    header, *rows = (CANCER.parent / "patients.csv").read_text().splitlines(keepends=True)
    cells = cycle(row.partition(",")[2] for row in rows)
    path.write_text(header + "".join(f"P{at},{next(cells)}" for at in range(count)))
    return path


def child_seconds(command: list[object]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def idle(folder: Path) -> bool:
    def run(images: Path) -> list[object]:
        flags = ["--incremental", "--settle", 0, "-q", "-o", images.with_suffix(".csv")]
        return [sys.executable, "-m", "mcdcli", "score", DIGITS, images, *flags]

    one, many = make_images(folder / "one", 1), make_images(folder / "many", KNOWN_FILES)
    commands = [run(one), run(many), ["find", many, "-printf", "%s %T@"]]
    for command in commands:
        child_seconds(command)
    rounds = [[child_seconds(command) for command in commands] for _ in range(3)]
    start_up, whole, find = map(min, zip(*rounds, strict=True))
    ratio = (whole - start_up) / find
    print(
        f"Nothing new among {KNOWN_FILES:,} files, best of 3: {whole:.2f} s, of which start-up {start_up:.2f} s."
    )
    print(f"find takes {find:.2f} s, so the rest is {ratio:.1f} times find (target: at most {IDLE_TARGET}).")
    (many / "new.png").write_bytes((one / "scan_000000.png").read_bytes())
    print(f"One new file among them: {child_seconds(run(many)):.2f} s.\n")
    return ratio <= IDLE_TARGET


@contextmanager
def local_cluster(folder: Path) -> Iterator[tuple[str, list[psutil.Process]]]:
    """Its address, and its processes: the scheduler, then two workers."""
    from distributed import Client

    file = folder / "scheduler.json"
    worker = ["worker", "--nthreads", "1", "--no-nanny", "--local-directory", str(folder)]
    with ExitStack() as running:
        processes = []
        for role in (["scheduler", "--port", "0"], worker, worker):
            command = [sys.executable, "-m", "dask", *role, "--scheduler-file", str(file), *LOOPBACK]
            processes.append(running.enter_context(psutil.Popen(command, stderr=subprocess.DEVNULL)))
            running.callback(processes[-1].kill)
        with Client(scheduler_file=str(file), set_as_default=False, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield json.loads(file.read_text())["address"], processes


def cluster(folder: Path) -> None:
    images = make_images(folder / "images", 8000)
    small, table = make_images(folder / "small", 130), make_table(folder / "rows.csv", 400_000)
    cases = [
        ("images", DIGITS, small, images, False),
        ("images, --incremental", DIGITS, small, images, True),
        ("rows of 30 features", CANCER, make_table(folder / "short.csv", 9000), table, False),
    ]
    print("CPU microseconds per item, less a short run's fixed costs; and the one-core workers that are fed")
    print(f"{'':24}{'driver':>9}{'scheduler':>11}{'worker':>9}{'workers':>9}{'at 10 ms':>10}")
    with local_cluster(folder) as (address, processes):

        def costs(model: Path, source: Path, incremental: bool) -> list[float]:
            def clocks() -> list[float]:
                scheduler, *workers = (sum(process.cpu_times()[:2]) for process in processes)
                return [time.process_time(), scheduler, sum(workers)]

            flags = {"output": folder / f"{os.urandom(4).hex()}.csv", "scheduler": address}
            flags |= {"incremental": True, "settle": 0} if incremental else {}
            before = clocks()
            items = run_score(model, source, None, flags, None, None, print).items
            return [items, *(after - start for after, start in zip(clocks(), before, strict=True))]

        for name, model, short, long, incremental in cases:
            _, fixed, whole = (costs(model, source, incremental) for source in (short, short, long))
            items, *seconds = (more - less for more, less in zip(whole, fixed, strict=True))
            driver, scheduler, worker = (each / items for each in seconds)
            busiest = max(driver, scheduler)
            print(
                f"{name:24}{driver * 1e6:9.1f}{scheduler * 1e6:11.1f}{worker * 1e6:9.1f}"
                f"{worker / busiest:9.0f}" + f"{HEAVY_SECONDS / busiest:10,.0f}" * (model == DIGITS)
            )


def many_passes(folder: Path, rounds: int = 3) -> Iterator[Result]:
    """Whole commands, with their start-up. The cluster is running, and has imported mcdcli before."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    images, few = make_images(folder / "images", 4000), make_images(folder / "few", 130)
    with local_cluster(folder) as (address, processes):

        def seconds(source: Path, *where: object) -> float:
            def of_cluster() -> float:
                return sum(sum(process.cpu_times()[:2]) for process in processes) if where else 0

            flags = ["-T", MANY_PASSES, "--device", "cpu", "-q", "-o", folder / "scores.csv", *where]
            before = of_cluster()
            own = child_seconds([sys.executable, "-m", "mcdcli", "score", DIGITS, source, *flags])
            return own + of_cluster() - before

        seconds(few, "--scheduler", address)
        pairs = [(seconds(images, "--scheduler", address), seconds(images)) for _ in range(rounds)]
    remote, local = map(statistics.median, zip(*pairs, strict=True))
    print(f"CPU time at T = {MANY_PASSES:,}: {remote:.2f} s on Dask, {local:.2f} s locally.")
    work = f"4,000 digit images at T = {MANY_PASSES:,} on Dask: CPU time of all processes over a local run's"
    yield Result(work, [remote / local], most=CLUSTER_TARGET)


def main() -> int:
    parts, met = sys.argv[1:] or ["idle", "cluster", "passes"], True
    with tempfile.TemporaryDirectory() as folder:
        if "idle" in parts:
            met = idle(Path(folder))
        if "cluster" in parts:
            cluster(Path(folder))
        for result in many_passes(Path(folder)) if "passes" in parts else ():
            print(result.row())
            met &= result.ratios[0] <= CLUSTER_TARGET
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
