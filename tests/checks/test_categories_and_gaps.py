"""What calibration never saw: a listed category, and a column that has emptied."""

import re

import numpy as np
import pytest
import torch
from torch import nn

import mcdcli
from mcdcli.cases.grouping import Cases
from mcdcli.checks.ranges import Ranges
from mcdcli.settings.policy import StoredCheck
from mcdcli.types import Items, Tensors
from tests.inputs.encoding import census
from tests.labelled_study import said

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


@pytest.fixture(scope="module")
def piped(tmp_path_factory):
    census.pipeline(census.census(300, gaps=True), path := tmp_path_factory.mktemp("piped") / "m.onnx")
    table = census.census(400, gaps=True, seed=1).query("job != 'nurse'")
    mcdcli.calibrate(path, table, refer_rate=0.2, missing="nan", dropout=0.2, output=path.parent / "p.toml")
    return path, path.parent / "p.toml"


def test_a_listed_category_that_calibration_never_saw(tmp_path):
    table, policy = census.census(30, seed=2), tmp_path / "p.toml"
    model = census.saved(
        census.seeded(census.Embedded), census.tensors_of(table), "onnx", tmp_path, ["x_cat", "x_cont"]
    )
    mcdcli.calibrate(
        model, census.census(300).query("job != 'cook'"), refer_rate=0.2, output=policy, **census.BOUND
    )
    found = census.scored(model, table, config=policy)
    assert list(found["detail"].str.contains("job holds a category that calibration never saw")) == list(
        table["job"] == "cook"
    )
    assert found["refer"][table["job"] == "cook"].all()
    tensors = dict(zip(["x_cat", "x_cont"], (each.numpy() for each in census.tensors_of(table)), strict=True))
    assert list(mcdcli.Scorer(model, config=policy).score(tensors).reason) == list(found["reason"])


def test_a_graphs_category_that_calibration_never_saw(piped):
    table = census.census(30, gaps=True, seed=2)
    found = census.scored(piped[0], table, config=piped[1])
    assert list(found["detail"].str.contains("never saw")) == list(table["job"] == "nurse")


@pytest.mark.parametrize("column", [None, "age", "hours-per-week", "job"])
def test_a_column_that_has_emptied_is_drift(piped, cli, tmp_path, column):
    table = census.census(80, gaps=True, seed=3).query("job != 'nurse'")
    table.assign(**{column: None} if column else {}).to_csv(tmp_path / "t.csv", index=False)
    for more in ([], ["-o", tmp_path / "r.csv", "--incremental", "--settle", "0"]):
        words = said(cli("score", piped[0], tmp_path / "t.csv", "--config", piped[1], *more))
        assert re.findall(r"100.0% of .*? had a gap in column ([\w-]+)", words) == [column] * bool(column)
        assert ("may no longer hold" in words) == bool(column)


def test_new_categories_pass_where_they_are_usual_and_under_older_limits():
    def signals(codes):
        return Ranges.signals(Items(None, Tensors({}), codes=np.array(codes, float)))

    fitted = Ranges.fit(signals([[at % 3, at] for at in range(200)]), ["job", "postcode"], 0.01)
    assert list(fitted.find(signals([[0, 999], [3, 0]]))) == [1]
    older = [{key: row[key] for key in row.keys() - {"seen"}} for row in fitted.stored.limits]
    assert not Ranges(StoredCheck(limits=older)).find(signals([[3, 0]]))


@pytest.mark.parametrize("count", [20, 40, 150])
def test_few_items_do_not_make_usual_categories_strange(count):
    random, shares = np.random.default_rng(0), 0.6 ** np.arange(12)

    def drawn(size):
        codes = random.choice(len(shares), (size, 4), p=shares / shares.sum())
        return Ranges.signals(Items(None, Tensors({}), codes=codes.astype(float)))

    later = drawn(500)
    referred = [len(Ranges.fit(drawn(count), list("abcd"), 0.02).find(later)) for _ in range(100)]
    assert np.mean(referred) / len(later) < 0.02


@pytest.mark.parametrize(("labelled", "target"), [(100, {"max_miss": 0.5}), (30, {"refer_rate": 0.4})])
def test_a_category_that_each_patient_brings_is_not_strange(labelled, target, tmp_path):
    def visits(patients, seed):
        """Five for each patient, who keeps a postcode."""
        random, patient = np.random.default_rng(seed), np.repeat(np.arange(patients), 5)
        postcode = random.integers(0, 300, patients)[patient]
        return {"patient": patient, "postcode": postcode, "dose": random.normal(size=len(patient))}

    network = census.seeded(
        lambda: nn.Sequential(nn.Linear(2, 4), nn.Dropout(), nn.Linear(4, 2), nn.Softmax(1))
    )
    model, policy = census.saved(network, (torch.ones(2, 2),), "onnx", tmp_path, ["x"]), tmp_path / "p.toml"
    table = visits(100, 0) | {"ill": [str(at % 2) if at < 5 * labelled else "" for at in range(500)]}
    categories = {"postcode": list(map(str, range(300)))}
    mcdcli.calibrate(
        model, table, labels="ill", case="patient", categories=categories, output=policy, **target
    )
    found = census.scored(model, visits(100, 1), config=policy)
    assert "policy.checks.range" in policy.read_text() and not found["detail"].str.contains("never saw").any()


def test_numbered_categories_are_counted_by_case():
    cases = np.repeat(np.arange(300), 4)
    wards = np.where(cases < 5, 3 + cases, cases % 3)[:, None].astype(float)  # five have one patient each
    assert "only" in Ranges.fit(wards, ["ward"], 0.01).stored.limits[0]
    assert "only" not in Ranges.fit(wards, ["ward"], 0.01, Cases(cases)).stored.limits[0]
