import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mcdcli
from tests.labelled_study import FEATURES, binary_study, regression_study, said
from tests.scenes import assert_same_rows, put, rows_of


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(count, seed):
    """A temperature, a long-tailed dose, a rare flag and a constant."""
    random = np.random.default_rng(seed)
    columns = (
        random.normal(20, 5, count).round(2),
        random.lognormal(0, 1, count),
        random.random(count) < 0.002,
        0.1,
    )
    return (
        pd.DataFrame(dict(zip(FEATURES, columns, strict=True)))
        .astype(float)
        .assign(truth=random.normal(size=count))
    )


@pytest.fixture
def model(tmp_path):
    model = regression_study(tmp_path, "input-mean = [20, 1, 0, 0.1]\ninput-std = [5, 2, 1, 1]").model
    mcdcli.calibrate(model, rows(400, 0), "truth", coverage=0.9, output="policy.toml")
    return model


def test_a_change_of_unit_is_referred_and_named_under_a_coverage_policy(cli, model):
    new = rows(1000, 1)
    new.to_csv("clean.csv", index=False)
    new.assign(a=new.a * 1.8 + 32).to_csv("changed.csv", index=False)
    clean, changed = (
        cli("score", model, name, "--config", "policy.toml", "-q") for name in ("clean.csv", "changed.csv")
    )
    assert (clean.exit_code, changed.exit_code, clean.stderr.count("Its unit")) == (0, 0, 0)
    assert 0 < sum(row["reason"] == "range" for row in rows_of(clean.stdout)) <= 30
    assert "out of range in the column a. Its unit may have changed" in said(changed)
    for row, value in zip(rows_of(changed.stdout), new.a * 1.8 + 32, strict=True):
        assert (row["refer"], row["reason"]) == ("true", "range") and row["mean"]
        shown, low, high = map(
            float, re.search(r"a is (\S+), usually (\S+) to ([\d.]+)", row["detail"]).groups()
        )
        assert shown == pytest.approx(value) and 0 < low < 12 and 28 < high < 40


@pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")
def test_flags_and_constants_and_the_same_verdict_on_scaled_arrays(model):
    new = pd.DataFrame(
        [
            [20, 1, 1, 0.1],
            [20, 1, 5000, 0.1],
            [20, 1, 0, 0.2],
            [20, 1, 0, np.float32(0.1)],
            [99, 999, 0, 0.1],
        ],
        columns=FEATURES,
    )
    found = mcdcli.score(model, new, "policy.toml")
    assert [re.findall(r"(\w) is", each) for each in found["detail"].to_pylist()] == [
        [],
        ["c"],
        ["d"],
        [],
        ["b", "a"],
    ]
    scaled = ((new - [20, 1, 0, 0.1]) / [5, 2, 1, 1]).to_numpy(np.float32)
    assert (
        list(mcdcli.Scorer(model, config="policy.toml").score(scaled).reason) == found["reason"].to_pylist()
    )


@pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")
@pytest.mark.parametrize(("count", "spoiled", "value"), [(1000, 30, -999), (60, 1, 9999)])
def test_neither_a_code_for_missing_nor_a_typing_error_hides_a_change_of_unit(model, count, spoiled, value):
    known, new = rows(count, 3), rows(200, 4)
    known.loc[: spoiled - 1, "a"] = value
    mcdcli.calibrate(model, known, "truth", coverage=0.8, output="p.toml")
    found = [
        mcdcli.score(model, new.assign(a=a), "p.toml")["reason"].to_pylist().count("range")
        for a in (new.a * 1.8 + 32, value)
    ]
    assert found[0] >= 190 and (found[1] < 10 if spoiled > 1 else found[1] == 200)


@pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")
def test_an_unseen_code_between_known_ones(model):
    known = rows(1000, 3).assign(c=np.resize([1, 2, 5], 1000))
    mcdcli.calibrate(model, known, "truth", coverage=0.8, output="p.toml")
    new = pd.DataFrame([[20, 1, code, 0.1] for code in (5, 3)], columns=FEATURES)
    assert mcdcli.score(model, new, "p.toml")["detail"].to_pylist() == [
        "",
        "c is 3, an unseen category, not 1 or 2 or 5",
    ]


def test_the_limits_stand_in_the_policy_and_are_sealed(cli, model):
    text = Path("policy.toml").read_text()
    limits = tomllib.loads(text)["policy"]["checks"]["range"]["limits"]
    assert [each["name"] for each in limits] == FEATURES and not list(Path().glob("*.npz"))
    put("policy.toml", text.replace(str(limits[0]["high"]), "999.0"))
    assert "was edited" in cli("score", model, "items.csv", "--config", "policy.toml").stderr


def test_unlabelled_rows_teach_the_limits_too(cli, tmp_path):
    study = binary_study(tmp_path, 1000)
    frame = pd.read_csv(study.table)
    frame.loc[500:, ["a", "truth"]] = [8, None]
    with study.model.with_suffix(".toml").open(
        "a"
    ) as file:  # the labelled rows must look random to the model
        file.write("input-std = [1e6, 1, 1, 1]")
    with pytest.warns(mcdcli.McdcliWarning):
        mcdcli.calibrate(study.model, frame, "truth", max_error=0.45, output="p.toml")
    assert tomllib.loads(Path("p.toml").read_text())["policy"]["checks"]["range"]["limits"][0]["high"] >= 8


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--refer-rate", 0.4], 0, "so this policy has none"),
        (["--refer-rate", 0.4, "--input-checks", 0.02], 1, "need 8 items"),
        (["--refer-rate", 0.4, "--input-checks", 0.5], 2, "from 0 to 0.25"),
    ],
)
def test_too_few_items_are_told(cli, tmp_path, flags, status, words):
    study = binary_study(tmp_path, 20)
    result = cli(
        "calibrate", study.model, study.table, "--ignore-columns", "truth", "-o", "p.toml", "-q", *flags
    )
    assert result.exit_code == status and words in said(result)


def test_the_checks_take_at_most_a_quarter_of_a_budget(cli, tmp_path):
    study = binary_study(tmp_path, 4000)
    flags = "--ignore-columns", "truth", "--refer-rate", 0.04, "--input-checks", 0.1, "-o", "p.toml"
    assert "lowered to a quarter" in said(cli("calibrate", study.model, study.table, *flags))
    reasons = mcdcli.score(study.model, study.table, "p.toml")["reason"].to_pylist()
    assert 0 < reasons.count("range") <= 40 < reasons.count("uncertain")


def test_an_incremental_table_follows_new_limits(cli, model):
    new = rows(30, 2).rename_axis("id")
    new.loc[3, "a"], new.loc[5, "b"] = 99, None
    put("t.csv", new.to_csv())
    mcdcli.calibrate(model, rows(400, 0), "truth", coverage=0.9, output="off.toml", input_checks=0)
    for policy in ("off.toml", "policy.toml", "off.toml"):
        assert cli("score", model, "t.csv", "--config", policy, "--incremental", "-o", "r.csv").exit_code in (
            0,
            3,
        )
        expected = rows_of(cli("score", model, "t.csv", "--config", policy).stdout)
        assert_same_rows(rows_of(Path("r.csv")), expected, but=("scored_at", "current"))
        assert (expected[3]["reason"] == "range") == (policy == "policy.toml")
