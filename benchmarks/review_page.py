"""How quick the review page stays with many results, all of them referred.

    python benchmarks/review_page.py [--rows 100000] [--against COMMIT]

Needs playwright, and Chromium on PATH.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "sample_models/cancer"
ROUNDS = 5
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
# In the first release's form, which every page reads.
LABELLED = """() => items.id.slice(0, 5000).forEach((id, n) => localStorage.setItem(
    `mcdcli:${data.key}:${id}|${items.mean[n]}|${items.std[n]}|`, '["benign", "2025-03-01T09:00:00Z"]'))"""


def mcdcli(*arguments, source=ROOT):
    start, command = time.perf_counter(), [sys.executable, "-m", "mcdcli", *map(str, arguments), "--quiet"]
    subprocess.run(command, check=True, cwd=source, env=os.environ | {"PYTHONPATH": str(source)})
    return time.perf_counter() - start


def write_rows(path, count):
    names, means, scales = np.loadtxt(SAMPLE / "scaler.csv", str, delimiter=",", skiprows=1).T
    rows = np.random.default_rng(0).normal(means.astype(float), scales.astype(float), (count, len(names)))
    np.savetxt(path, rows, "%.4g", ",", header=",".join(names), comments="")
    return names


def checked_out(commit, folder):
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "mcdcli"], cwd=ROOT)
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    return folder


def measure(browser, source, results, html):
    found = {"write the page (s)": mcdcli("report", results, "-o", html, source=source)}
    found["its size (MB)"] = html.stat().st_size / 1e6
    page = browser.new_page()
    start = time.perf_counter()
    page.goto(html.as_uri())
    page.wait_for_selector("#list li")
    found["open it (s)"] = time.perf_counter() - start
    for name, script in ACTIONS.items():
        found[f"{name} (ms)"] = np.median([page.evaluate(TIMED % script) for _ in range(9)])
    page.evaluate(LABELLED)
    page.reload()
    assert page.inner_text("#progress").startswith("5,000")
    labelling = TIMED % ACTIONS["label an item"]
    found["label one after 5,000 (ms)"] = np.median([page.evaluate(labelling) for _ in range(9)])
    page.close()
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--against", metavar="COMMIT", help="also time its page, in turns with this one")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        table, results, html = (Path(folder, name) for name in ("rows.csv", "results.csv", "review.html"))
        flags = "--threshold", 0, "--per-pass", "--keep", ",".join(write_rows(table, given.rows)[:4])
        mcdcli("score", SAMPLE / "cancer.onnx", table, *flags, "-o", results)
        sources = [ROOT, *([checked_out(given.against, Path(folder, "other"))] if given.against else [])]
        browser, figures = driver.chromium.launch(executable_path=shutil.which("chromium")), defaultdict(list)
        for source in sources * ROUNDS:
            for name, value in measure(browser, source, results, html).items():
                figures[name].append(value)
    for name, values in figures.items():
        ours, *theirs = np.median(np.reshape(values, (ROUNDS, -1)), axis=0)
        print(f"{name}: {ours:.1f}", *(f"against {each:.1f}, ratio {ours / each:.2f}" for each in theirs))


if __name__ == "__main__":
    main()
