"""Peak memory of `mcdcli audit` on a million results, in cases of two and at ten sites.

    python -m benchmarks.audit_memory [--items 1000000]

Needs about 1 GB of temporary space.
"""

import argparse
import csv
import os
import random
import tempfile
import time
from pathlib import Path

from benchmarks.memory import SAMPLES, measured

MODEL = SAMPLES / "cancer" / "cancer.onnx"


def write_table(path: Path, count: int) -> Path:
    """The sample patients over and over with some noise, under names such as pictures have."""
    with (SAMPLES / "cancer" / "patients.csv").open(newline="") as file:
        patients = list(csv.DictReader(file))
    chance, features = random.Random(0), [name for name in patients[0] if name not in ("id", "label")]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*patients[0], "patient", "site"])
        writer.writeheader()
        for at in range(count):
            patient, side = f"P{at // 2:07}", ("left", "right")[at % 2]
            names = {
                "id": f"2026/03/01/{patient}_{side}.jpg",
                "patient": patient,
                "site": f"site {at // 2 % 10}",
            }
            row = patients[at // 2 % len(patients)]
            varied = {name: f"{float(row[name]) * chance.gauss(1, 0.05):.5g}" for name in features}
            writer.writerow(row | varied | names)
    return path


def write_labels(path: Path, results: Path, is_wanted) -> Path:
    """The model's own answers, so that the audit has the same work and exits with 0."""
    with results.open(newline="") as rows, path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "label"])
        writer.writerows([row["id"], row["prediction"]] for row in csv.DictReader(rows) if is_wanted(row))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, default=1_000_000)
    count = parser.parse_args().items
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        policy, table = folder / "policy.toml", write_table(folder / "all.csv", count)
        promise = "--labels", "label", "--max-error", 0.3, "--case", "patient", "--group", "site"
        measured("calibrate", MODEL, write_table(folder / "some.csv", 4000), *promise, "-o", policy)
        results = [folder / f"results.{suffix}" for suffix in ("csv", "jsonl", "parquet")]
        for each in results:
            measured(
                "score", MODEL, table, "--config", policy, "--spot-check", 0.05, "--keep", "site", "-o", each
            )
        picks = write_labels(folder / "picks.csv", results[0], lambda row: row["spot_check"] == "true")
        every = write_labels(folder / "every.csv", results[0], lambda row: True)
        print("| Results | Labels | Peak, MiB | Seconds |\n|---|---|---|---|")
        for each in results:
            for labels, words in ((picks, "the spot checks"), (every, "all")):
                start = time.perf_counter()
                peak, _ = measured("audit", each, "--labels", labels, "--config", policy)
                print(
                    f"| {each.suffix} | {words} | {peak:.0f} | {time.perf_counter() - start:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
