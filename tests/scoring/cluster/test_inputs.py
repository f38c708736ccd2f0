"""Texts and several inputs travel to the workers, which have other working folders."""

import json
from pathlib import Path

import pytest

from tests.inputs.encoding.census import CATEGORIES, Embedded, census, saved, seeded, tensors_of
from tests.inputs.text import test_pairs
from tests.inputs.text.test_text import Attending, exported, reviews
from tests.scenes import assert_same_rows, put, rows_of


def texts():
    reviews(120).to_csv("t.csv", index=False)
    return exported(Attending, "onnx", Path("model"))[1], ["--text-column", "text"]


def pairs():
    test_pairs.pairs(120).to_csv("t.csv", index=False)
    return test_pairs.exported(Path("model"))[1], test_pairs.FLAGS


def categories():
    table = census(120)
    model = saved(seeded(Embedded), tensors_of(table[:2]), "onnx", Path(), ["x_cat", "x_cont"])
    table.to_csv("t.csv", index=False)
    put("categories.json", json.dumps(CATEGORIES))
    bound = ["--input", "x_cat=job,sex", "--input", "x_cont=age,hours-per-week"]
    return model, [*bound, "--categories", "categories.json"]


@pytest.mark.parametrize("make", [texts, pairs, categories])
def test_a_cluster_gives_the_local_rows(cli, cluster, tmp_path, monkeypatch, make):
    monkeypatch.chdir(tmp_path)
    model, reading = make()
    flags = [*reading, "-T", "auto", "--only-dropout", "last"]
    made = cli("calibrate", model, "t.csv", *flags, "--refer-rate", 0.5, "--novelty", 0.1, "-o", "p.toml")
    assert made.exit_code == 0, made.stderr
    for given in ([*reading, "-T", "auto"], ["--config", "p.toml"]):
        far = cli("score", model, "t.csv", *given, "--scheduler", cluster.address)
        assert far.exit_code == 0, far.stderr
        assert len(rows_of(far.stdout)) == 120
        assert_same_rows(rows_of(far.stdout), rows_of(cli("score", model, "t.csv", *given).stdout))
    for name, where in (("far.csv", ["--scheduler", cluster.address]), ("near.csv", [])):
        done = cli("score", model, "t.csv", *flags, "--incremental", "--settle", 0, "-o", name, *where)
        assert done.exit_code == 0, done.stderr
    far, near = (
        [row | {"scored_at": ""} for row in rows_of(Path(name).read_text())]
        for name in ("far.csv", "near.csv")
    )
    assert_same_rows(far, near)
