"""Write reviewed.csv as the review page would, and count what the queue caught.

No person reviews here: each referred photograph gets IDRiD's own grade. Pictures that are no retina have no
grade, and stay in the queue.
"""

import argparse
import csv
from pathlib import Path

REFERABLE = ("moderate", "severe", "proliferative")


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path, help="the folder with results.csv and test.csv")
    work = parser.parse_args(arguments).work
    grades = {f"test/{row['id']}": row["label"] for row in read_rows(work / "test.csv")}
    rows = read_rows(work / "results.csv")
    retinas, others = [r for r in rows if r["id"] in grades], [r for r in rows if r["id"] not in grades]

    def referred(some):
        return [row for row in some if row["refer"] == "true"]

    with (work / "reviewed.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "label", "prediction", "reason", "review_queue"])
        for row in referred(retinas):
            writer.writerow([row["id"], grades[row["id"]], row["prediction"], row["reason"], "referred"])

    ill = [row for row in retinas if grades[row["id"]] in REFERABLE]
    wrong = [row for row in retinas if (row["prediction"] == "positive") != (row in ill)]
    missed = [row for row in ill if row in wrong and row["refer"] == "false"]
    print(f"Pictures that are no retina, referred: {len(referred(others))} of {len(others)}")
    print(f"Retinas referred: {len(referred(retinas))} of {len(retinas)}")
    print(f"The model's mistakes, referred: {len(referred(wrong))} of {len(wrong)}")
    print(f"Referable eyes called negative and not referred: {len(missed)} of {len(ill)}")


if __name__ == "__main__":
    main()
