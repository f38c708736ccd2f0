"""How quick the review page stays with many results, all of them referred.

    python benchmarks/review_page.py [--rows 100000]

Needs playwright, and Chromium on PATH.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

SAMPLE = Path(__file__).resolve().parent.parent / "sample_models/cancer"
# Each forces a layout, so that the time includes it.
ACTIONS = {
    "label an item": "dispatch(document.body, new KeyboardEvent('keydown', {key: '1', bubbles: true}))",
    "search": "const box = document.getElementById('search'); box.value = '77'; dispatch(box, new Event('input'))",
}
TIMED = """() => {
    const dispatch = (target, event) => target.dispatchEvent(event), start = performance.now();
    %s;
    document.body.offsetHeight;
    return performance.now() - start;
}"""


def mcdcli(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "mcdcli", *map(str, arguments), "--quiet"], check=True)
    return time.perf_counter() - start


def write_rows(path, count):
    names, means, scales = np.loadtxt(SAMPLE / "scaler.csv", str, delimiter=",", skiprows=1).T
    rows = np.random.default_rng(0).normal(means.astype(float), scales.astype(float), (count, len(names)))
    np.savetxt(path, rows, "%.4g", ",", header=",".join(names), comments="")
    return names


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        table, results, html = (Path(folder, name) for name in ("rows.csv", "results.csv", "review.html"))
        flags = "--threshold", 0, "--per-pass", "--keep", ",".join(write_rows(table, count)[:4])
        mcdcli("score", SAMPLE / "cancer.onnx", table, *flags, "-o", results)
        print(
            f"write the page: {mcdcli('report', results, '-o', html):.1f} s, {html.stat().st_size / 1e6:.0f} MB"
        )
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(html.as_uri())
        page.wait_for_selector("#list li")
        print(f"open it: {time.perf_counter() - start:.1f} s")
        for name, script in ACTIONS.items():
            print(f"{name}: {np.median([page.evaluate(TIMED % script) for _ in range(9)]):.0f} ms")


if __name__ == "__main__":
    main()
