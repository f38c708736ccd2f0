"""Items of a group that calibration never saw."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mcdcli
from tests.labelled_study import FEATURES, said
from tests.scenes import DIGITS, SURE, policy_for, put, rows_of


@pytest.fixture
def calibrate(clinic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(rows):
        table = clinic.write(tmp_path / "calibration.csv", rows)
        flags = {"features": FEATURES, "group": "site", "refer_rate": 0.4, "input_checks": 0}
        mcdcli.calibrate(clinic.model, table, output="p.toml", **flags)

    run(clinic.rows[::2])
    return run


def with_sites(clinic, *sites):
    return [row | {"site": sites[at % len(sites)]} for at, row in enumerate(clinic.rows[:80])]


def test_a_new_site_is_referred_and_the_column_is_kept(cli, clinic, calibrate):
    table = clinic.write(Path("t.csv"), with_sites(clinic, "north", " south ", "east", ""))
    done = cli("score", clinic.model, table, "--config", "p.toml")
    rows = rows_of(done.stdout)
    assert done.exit_code == 0 and all(row["mean"] for row in rows)
    assert [row["reason"] == "range" for row in rows] == [False, False, True, True] * 20
    assert (rows[2]["site"], rows[2]["detail"]) == ("east", 'site is "east", which calibration never saw')
    scorer = mcdcli.Scorer(clinic.model, config="p.toml")
    assert scorer.score(pd.read_csv(table)).reason.tolist() == [row["reason"] for row in rows]
    with pytest.raises(mcdcli.UsageError, match="for each group"):
        scorer.score(np.zeros((1, 4)))


def test_a_table_without_the_column_is_refused(cli, clinic, calibrate):
    pd.read_csv(clinic.table).drop(columns="site").to_csv("t.csv", index=False)
    done = cli("score", clinic.model, "t.csv", "--config", "p.toml")
    assert done.exit_code == 2 and "site" in said(done) and "--keep" not in said(done)


def test_an_output_follows_a_policy_that_has_seen_the_site_since(cli, clinic, calibrate):
    table = clinic.write(Path("t.csv"), with_sites(clinic, "east"))
    run = ("score", clinic.model, table, "--config", "p.toml", "-o", "r.csv", "--incremental", "--settle", 0)
    assert "80 of this run's 80 items are of a group" in said(cli(*run))
    calibrate([row | {"site": "east"} for row in clinic.rows[::2]])
    assert cli(*run).exit_code == 0
    assert {row["reason"] for row in rows_of(Path("r.csv"))} == {"", "uncertain"}


def test_pictures_go_by_their_folders(cli, tmp_path):
    for folder in ("north", "east"):
        put(tmp_path / "in" / folder / "a.png", SURE)
    policy = policy_for(DIGITS, tmp_path / "p.toml", group="folders", groups=("north",))
    rows = rows_of(cli("score", DIGITS, tmp_path / "in", "--config", policy).stdout)
    assert {row["id"]: row["reason"] for row in rows} == {"east/a.png": "range", "north/a.png": ""}
    policy_for(DIGITS, policy, group="site", groups=("north",))
    assert "--image-column" in said(done := cli("score", DIGITS, tmp_path / "in", "--config", policy))
    assert done.exit_code == 2
