"""Write the download of the review page, and count what the queue caught.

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


def referred(rows):
    return [row for row in rows if row["refer"] == "true"]


def write_download(path, rows, grades):
    copied = [name for name in ("prediction", "reason", "spot_check") if rows and name in rows[0]]
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "label", "review_queue", *copied])
        for row in referred(rows):
            writer.writerow([row["id"], grades[row["id"]], "referred", *(row[name] for name in copied)])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path, help="the folder with the results and test.csv")
    parser.add_argument("--results", default="results.csv")
    parser.add_argument("--download", default="reviewed.csv")
    parser.add_argument("--quiet", action="store_true", help="print no counts")
    options = parser.parse_args(arguments)
    grades = {f"test/{row['id']}": row["label"] for row in read_rows(options.work / "test.csv")}
    rows = read_rows(options.work / options.results)
    retinas, others = [r for r in rows if r["id"] in grades], [r for r in rows if r["id"] not in grades]
    write_download(options.work / options.download, retinas, grades)
    if not options.quiet:
        print_counts(retinas, others, grades)


def print_counts(retinas, others, grades):
    ill = [row for row in retinas if grades[row["id"]] in REFERABLE]
    wrong = [row for row in retinas if (row["prediction"] == "positive") != (row in ill)]
    missed = [row for row in ill if row in wrong and row["refer"] == "false"]
    print(f"Pictures that are no retina, referred: {len(referred(others))} of {len(others)}")
    print(f"Retinas referred: {len(referred(retinas))} of {len(retinas)}")
    print(f"The model's mistakes, referred: {len(referred(wrong))} of {len(wrong)}")
    print(f"Referable eyes called negative and not referred: {len(missed)} of {len(ill)}")


if __name__ == "__main__":
    main()
