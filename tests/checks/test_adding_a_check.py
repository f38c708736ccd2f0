"""Follows docs/architecture.md on a copy of the package: a new check needs its own file and the registry alone."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import mcdcli
from tests.labelled_study import FEATURES

CHECK = """
import numpy as np

from mcdcli.checks.check import Check


class Loudness(Check):
    name, flag, needs, reason = "feature_size", "loud", "features", "loud"
    advice = ("The features are large.", "Look again.")

    @classmethod
    def items_wanted(cls, count, flags):
        return count // 3

    @staticmethod
    def signals(sampled):
        return np.abs(sampled.features).sum(axis=1)

    @classmethod
    def fit(cls, sampled, task, truth, flags):
        check = cls()
        check.limit = float(np.quantile(check.measure(sampled), 1 - flags.loud))
        return check, check.measure(sampled)

    def save(self):
        return {}

    @classmethod
    def load(cls, arrays):
        return cls()

    def measure(self, sampled):
        return sampled.signals[self.name]
"""
USE = """
import sys
import mcdcli

model, table, features = sys.argv[1:]
mcdcli.calibrate(model, table, refer_rate=0.3, loud=0.05, features=features, output="first.toml")
mcdcli.calibrate(model, table, config="first.toml", output="renewed.toml")
mcdcli.calibrate(model, table, config="first.toml", without="loud", output="without.toml")
for name in ("renewed", "without"):
    mcdcli.score(model, table, config=f"{name}.toml", output=f"{name}.csv", incremental=True, settle=0)
mcdcli.report("renewed.csv", "review.html")
"""


def test_a_new_check_refers_is_renewed_and_can_be_dropped(clinic, tmp_path):
    checks = shutil.copytree(Path(mcdcli.__file__).parent, tmp_path / "mcdcli") / "checks"
    (checks / "loudness.py").write_text(CHECK)
    registry = (checks / "registry.py").read_text()
    flag = '    loud: float | None = _check(None, v.fraction, "RATE", "Refer large features.")\n'
    registry = registry.replace("# fmt: on", f"{flag}# fmt: on")
    registry = registry.replace(
        "    return Quality,",
        "    from mcdcli.checks.loudness import Loudness\n\n    return Loudness, Quality,",
    )
    (checks / "registry.py").write_text(registry)
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, clinic.rows[0])
        writer.writeheader()
        writer.writerows(clinic.rows[:600])

    arguments = [clinic.model, "rows.csv", ",".join(FEATURES)]
    subprocess.run([sys.executable, "-c", USE, *arguments], cwd=tmp_path, check=True)

    assert 10 < (tmp_path / "renewed.csv").read_text().count(",true,loud,") < 70
    assert ",loud," not in (tmp_path / "without.csv").read_text()
    assert "The features are large." in (tmp_path / "review.html").read_text()
