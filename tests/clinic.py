"""A table of patients with two eyes each, from two sites, and the steps that a clinic takes with it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.labelled_study import FEATURES, binary_study, write_csv
from tests.scenes import rows_of

NOT_FEATURES = "--features", ",".join(FEATURES)


@dataclass(frozen=True)
class Clinic:
    model: Path
    table: Path
    rows: list  # as dictionaries

    def write(self, path, rows):
        return write_csv(path, [list(self.rows[0]), *(row.values() for row in rows)])

    @property
    def truth(self):
        return {row["id"]: row["truth"] for row in self.rows}


def make_clinic(folder, patients=1200, seed=0):
    """The eyes of a patient are nearly alike. The site south has noisier labels than north."""
    study, random = binary_study(folder, patients), np.random.default_rng(seed + 1)
    rows = []
    for at, (x, (logit,)) in enumerate(zip(study.x, study.plain, strict=True)):
        site = "south" if at % 3 == 0 else "north"
        shared = logit + random.logistic() * (1.5 if site == "south" else 0.4)
        for eye in "LR":
            cells = dict(zip(FEATURES, (x + random.normal(0, 0.05, 4)).round(4), strict=True))
            truth = "ill" if shared + random.normal(0, 0.2) > 0 else "well"
            rows.append({"id": f"p{at}_{eye}", **cells, "patient": f"p{at}", "site": site, "truth": truth})
    clinic = Clinic(study.model, study.table, rows)
    clinic.write(study.table, rows)
    return clinic


def by_case(rows):
    found = {}
    for row in rows:
        found.setdefault(row["id"].partition("_")[0], []).append(row)
    return found


def any_of(rows, name, value):
    return any(row[name] == value for row in rows)


def export(path, results, truth, when="2025-03-01T09:00:00Z"):
    """What the review page downloads once every referred row has the label that `truth` gives it."""
    rows = [
        [row["id"], truth.get(row["id"], ""), "referred", when, row.get("spot_check", "")]
        for row in rows_of(results)
        if row["refer"] == "true"
    ]
    return write_csv(path, [["id", "label", "review_queue", "reviewed_at", "spot_check"], *rows])
