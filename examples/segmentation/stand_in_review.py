"""Write the download of the review page, and count what the queue caught.

No person reviews here: each verdict is derived from the true mask. An outline is acceptable if its Dice is 0.7 or more.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from PIL import Image

MIN_DICE = 0.7


def dice_of(work, name):
    with np.load(work / "maps" / f"{name}.npz") as maps:
        predicted = maps["prediction"][np.ix_(maps["rows"], maps["columns"])] > 0
    true = np.asarray(Image.open(work / "test" / "masks" / name)) > 0
    both = predicted.sum() + true.sum()
    return 2 * (predicted & true).sum() / both if both else 1.0


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path, help="the folder with results.csv, maps and test")
    work = parser.parse_args(arguments).work
    with (work / "results.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    bad = {row["id"] for row in rows if dice_of(work, row["id"]) < MIN_DICE}
    with (work / "reviewed.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "label", "review_queue", "spot_check"])
        for row in (row for row in rows if row["refer"] == "true"):
            verdict = "needs correction" if row["id"] in bad else "acceptable"
            writer.writerow([row["id"], verdict, "referred", row["spot_check"]])
    passed = {row["id"] for row in rows if row["reason"] in ("", "spot_check")}
    print(f"Referred by the rule: {len(rows) - len(passed)} of {len(rows)}")
    print(f"Bad outlines, referred: {len(bad - passed)} of {len(bad)}")
    print(f"Bad outlines among those let through: {len(bad & passed)} of {len(passed)}")


if __name__ == "__main__":
    main()
