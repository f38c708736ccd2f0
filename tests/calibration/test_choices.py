"""The table of choices, and the policies that its rows lead to."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mcdcli
from tests.labelled_study import FEATURES, binary_study, make_study, regression_study, said

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    return binary_study(tmp_path_factory.mktemp("binary"), 1500)


@pytest.fixture
def frame(binary):
    return pd.read_csv(binary.table)


def targets_in(policy):
    return tomllib.loads(Path(policy).read_text())["policy"]["targets"]


def pasted(cli, command, *more):
    result = cli(*shlex.split(command)[1:], *more)
    assert result.exit_code == 0, said(result)
    return result


def check_row(cli, row):
    """Its command must write a policy with its very promise."""
    found = json.loads(pasted(cli, row["command"], "--json").stdout)
    promised = targets_in(found["files"][0])
    assert promised.get("refer-rate", 0) == row["refer_rate"]
    assert promised["max-error"] == found["error_bound"] == row["error_bound"] > row["error"]
    assert promised.get("max-miss") == found.get("miss_bound") == row.get("miss_bound")
    return found


def test_the_table_writes_nothing_and_each_row_gives_its_policy(cli, binary, frame):
    frame[:200].to_csv("my table.csv", index=False)
    Path("policy.toml").write_text("in use")
    arguments = "calibrate", binary.model, "my table.csv", "--labels", "truth"
    result, rows = cli(*arguments), json.loads(cli(*arguments, "--json").stdout)["choices"]
    assert result.exit_code == 0 and len(list(Path().iterdir())) == 2
    lines = [line.strip() for line in result.stdout.splitlines()]
    assert [line for line in lines if line.startswith("mcdcli calibrate")] == [row["command"] for row in rows]
    assert max(len(line) for line in result.stdout.splitlines() if "mcdcli" not in line) <= 100
    assert [row["refer_rate"] for row in rows] == [0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7]
    for row in rows:
        names = "error", "error_bound", "miss", "miss_bound", "false_alarms"
        assert " ".join(f"{row[name]:.1%}" for name in names) in said(result)
        check_row(cli, row)
    assert Path("policy.toml").read_text() == "in use"


def test_the_bounds_are_binomial_limits_of_what_score_lets_through(binary, frame):
    frame = frame[:150]
    found = mcdcli.calibrate(binary.model, frame, "truth", refer_rate=0.3, input_checks=0, output="p.toml")
    rows = mcdcli.score(binary.model, frame, "p.toml").to_pandas()
    slipped, ill = (rows.prediction != frame.truth) & ~rows.refer, frame.truth == "ill"
    (row,) = (each for each in found["choices"] if each["refer_rate"] == 0.3)
    assert "shaped the rule" not in found["evidence"] and row["referred"] == rows.refer.mean() > 0.2
    assert found["false_alarms"] == row["false_alarms"] == slipped[~ill].mean() > 0
    for name, among, chance in (("error", ~rows.refer, 0.01), ("miss", ill, 0.0075)):
        failures, trials = slipped[among].sum(), among.sum()
        assert row[name] == failures / trials
        exact = stats.beta.isf(chance, failures + 1, trials - failures)
        assert exact <= found[f"{name}_bound"] < exact + 0.001


@pytest.mark.parametrize(
    ("flags", "third"),
    [
        ("--case patient --group site --refer-class ill --confidence 0.9", 0),
        ("--temperature --novelty 0.05 --second-opinion --cutoff 0.4 --ignore-columns patient,site", 1),
    ],
)
def test_a_refusal_shows_the_table_and_offers_a_row(cli, binary, frame, flags, third):
    frame = frame[:600].assign(patient=lambda it: it.index // 2, site=lambda it: it.index // 2 % 2)
    frame.loc[frame.patient % 3 == third, "truth"] = None  # a third that does not look easier by chance
    frame.to_csv("t.csv", index=False)
    arguments = "calibrate", binary.model, "t.csv", "--labels", "truth", *flags.split()
    refused = *arguments, "--max-error", 0.001, "-o", "policy.toml"
    table, result = cli(*arguments), cli(*refused)
    assert result.exit_code == 1 and not Path("policy.toml").exists()
    assert table.stdout.startswith(result.stdout.strip()) and "without a label help" in said(table)
    rate, count = re.search(
        r"Instead, --refer-rate (\S+) can .* about ([\d,]+) graded", result.stderr
    ).groups()
    rows = json.loads(cli(*refused, "--json").stdout)["choices"]
    (row,) = (each for each in rows if each["refer_rate"] == float(rate))
    assert count == f"{row['spot_checks']:,}"
    assert check_row(cli, row)["promise"].removeprefix("With 9")[15:] in result.stderr


def test_the_error_of_a_refusal_carries_the_choices(binary, frame):
    with pytest.raises(mcdcli.McdcliError) as refusal:
        mcdcli.calibrate(binary.model, frame[:100], "truth", max_miss=0.01, output="policy.toml")
    assert refusal.value.choices == mcdcli.calibrate(binary.model, frame[:100], "truth")["choices"] != []


def test_unlabelled_items_let_a_policy_use_more_of_its_budget(binary, frame):
    def referred(table):
        found = mcdcli.calibrate(binary.model, table, "truth", refer_rate=0.3, output="p.toml")
        (row,) = (each for each in found["choices"] if each["refer_rate"] == 0.3)
        return row["referred"], "without a label" in found["evidence"]

    frame = frame[150:].reset_index(drop=True)  # the first 150 are the one sample in five that looks harder
    frame.loc[150:, "truth"] = None
    alone, helped = referred(frame[:150]), referred(frame)
    assert alone[0] < 0.22 and helped[0] > 0.26 and helped[1]
    copies = pd.concat([frame[:150], *[frame[150:300]] * 5]).assign(id=lambda it: range(len(it)))
    assert not referred(copies)[1]
    assert not referred(frame.assign(id=[f"p{min(at, 150)}" for at in frame.index]))[1]


def test_unlabelled_items_that_look_easier_do_not_set_the_threshold(cli, binary, frame):
    sure = mcdcli.score(binary.model, frame, features=FEATURES).to_pandas().least_confidence.rank(pct=True)
    frame, sure = frame[150:].copy(), sure[150:]  # a sample whose unlabelled items otherwise help
    frame.loc[300:, "truth"] = None
    frame[(frame.index < 300) | (sure < 0.6) | (frame.index % 3 > 0)].to_csv("t.csv", index=False)
    table = json.loads(cli("calibrate", binary.model, "t.csv", "--labels", "truth", "--json").stdout)
    found = check_row(cli, table["choices"][4])
    assert "look easier" in table["legend"][0] and "look easier" in found["advice"][0]
    assert "without a label" not in found["evidence"] and found["referred"] < 0.25 * 150


@pytest.mark.parametrize("rate", [0, 0.005])
def test_a_policy_without_a_threshold_still_checks_its_inputs(binary, frame, rate):
    frame.loc[:199:40, "a"] = 50
    flags = {"refer_rate": rate, "input_checks": 0.02, "output": "p.toml"}
    found = mcdcli.calibrate(binary.model, frame[:600].assign(truth=frame.truth[:200]), "truth", **flags)
    rows = mcdcli.score(binary.model, frame[:200], "p.toml").to_pandas()
    wrong = (rows.prediction != frame.truth[:200])[~rows.refer]
    assert not found["threshold"] and rows.refer.any() and found["choices"][0]["error"] == wrong.mean()
    assert f"{wrong.sum()} wrong among the {len(wrong)} not referred" in found["evidence"]
    assert mcdcli.score(binary.model, frame[:50].assign(a=1e4), "p.toml").to_pandas().refer.all()


def test_the_table_refuses_input_checks_that_it_cannot_fit(binary, frame):
    with pytest.raises(mcdcli.McdcliError, match="The input checks need"):
        mcdcli.calibrate(binary.model, frame[:20], "truth", input_checks=0.02)


@pytest.mark.parametrize(("label", "promised"), [("well", set()), ("ill", {"max-miss"})])
def test_labels_of_one_class_promise_what_they_show(cli, binary, frame, label, promised):
    frame[frame.truth == label][:20].to_csv("t.csv", index=False)
    arguments = "calibrate", binary.model, "t.csv", "--labels", "truth", "-o", "p.toml"
    result = cli(*arguments, "--refer-rate", 0.3)
    assert result.exit_code == 0 and f"All 20 labels are {label}" in said(result)
    assert targets_in("p.toml").keys() == {"confidence", "refer-rate", "max-error", *promised}
    assert "the 0 " not in said(result) and cli(*arguments, "--max-error", 0.5).exit_code == 2


def test_a_regression_with_too_few_items_is_pointed_to_a_tolerance(cli, tmp_path):
    study = regression_study(tmp_path, count=20)
    arguments = (
        "calibrate",
        study.model,
        study.table,
        "--labels",
        "truth",
        "--refer-rate",
        0.1,
        "-o",
        "p.toml",
    )
    assert "Or give --tolerance X" in said(cli(*arguments))
    assert cli(*arguments, "--tolerance", 100).exit_code == 0


def test_the_table_exits_with_0_and_says_what_counts_as_wrong(cli, binary, frame):
    frame = frame[:300]
    frame.assign(a=frame.a.mask(frame.index == 7)).to_csv("t.csv", index=False)
    result = cli("calibrate", binary.model, "t.csv", "--labels", "truth")
    assert result.exit_code == 0 and "could not be scored" in said(result) and "no answer" not in said(result)
    unsure = mcdcli.score(binary.model, frame, features=FEATURES).to_pandas().least_confidence.nlargest(10)
    frame.loc[unsure.index, "truth"] = None
    frame.assign(spot_check="true").rename(columns={"truth": "label"}).assign(
        review_queue="spot_check", reviewed_at="2025-03-01T09:00:00Z"
    )[["id", "label", "review_queue", "reviewed_at", "spot_check"]].to_csv("grades.csv", index=False)
    found = mcdcli.calibrate(binary.model, frame.drop(columns="truth"), "grades.csv")
    assert re.search(r'no answer \(\d+\) count as wrong, also under "seen"', found["legend"][0])


def test_the_error_with_nothing_referred_counts_a_class_that_is_always_referred(binary, frame):
    frame = frame[:300].assign(truth=np.where(frame.a[:300] > 1, "ill", "well"))
    plain, with_class = (
        mcdcli.calibrate(binary.model, frame, "truth", input_checks=0, **flags)
        for flags in ({}, {"refer_class": "ill"})
    )
    assert f"With nothing referred, {plain['choices'][0]['error']:.0%} are" in with_class["advice"][0]
    assert abs(plain["choices"][0]["error"] - with_class["choices"][0]["error"]) > 0.01


def test_a_renewal_drops_no_promise_unasked(cli, binary, frame):
    mcdcli.calibrate(binary.model, frame[:200], "truth", refer_rate=0.3, output="old.toml")
    arguments = "calibrate", binary.model, binary.table, "--config", "old.toml", "-o", "new.toml"
    assert "renewing that needs --labels" in said(cli(*arguments))
    assert "cannot drop max-miss" in said(cli(*arguments, "--labels", "truth", "--without", "max-miss"))
    assert not Path("new.toml").exists()
    assert "the new one does not" in said(cli(*arguments, "--refer-rate", 0.3))
    assert targets_in("new.toml") == {"confidence": 0.95, "refer-rate": 0.3}
    assert (
        cli("calibrate", binary.model, binary.table, "--config", "new.toml", "-o", "new.toml").exit_code == 0
    )


def test_too_few_labels_for_the_budget_still_give_a_policy(binary, frame):
    with pytest.warns(mcdcli.McdcliWarning, match="too few to vouch for --refer-rate 0.02"):
        found = mcdcli.calibrate(binary.model, frame[:40], "truth", refer_rate=0.02, output="p.toml")
    assert not found["threshold"] and "items are referred" not in found["promise"]
    assert targets_in("p.toml")["max-error"] == found["error_bound"]
    mcdcli.calibrate(binary.model, frame, "truth", "p.toml", output="new.toml")
    assert targets_in("new.toml")["refer-rate"] == 0.02


@pytest.mark.parametrize("rate", [0, 0.3])
def test_a_renewal_finds_the_bounds_anew(binary, frame, rate):
    old = mcdcli.calibrate(binary.model, frame[:100], "truth", refer_rate=rate, output="old.toml")
    new = mcdcli.calibrate(binary.model, frame, "truth", "old.toml", output="new.toml")
    assert (
        new["error_bound"] < old["error_bound"] and f"policy: --refer-rate {float(rate)}." in new["notes"][-1]
    )
    mcdcli.calibrate(binary.model, frame, "truth", "old.toml", max_miss=0.2, output="new.toml")
    assert targets_in("new.toml") == {"confidence": 0.95, "max-miss": 0.2}
    assert not mcdcli.calibrate(binary.model, frame[:100], "truth", "new.toml")["files"]


def test_without_labels_audit_and_the_page_still_serve_a_workload(binary, frame):
    found = mcdcli.calibrate(binary.model, frame[:100], "truth", refer_rate=0.3, output="p.toml")
    mcdcli.score(binary.model, frame, "p.toml", keep="truth", output="r.csv")
    audited = mcdcli.audit("r.csv", config="p.toml")
    assert audited["verdict"] == "undecided" and "cannot be told without graded" in audited["findings"][0]
    assert audited["targets"]["refer_rate"]["verdict"] == "holds"
    audited = mcdcli.audit("r.csv", "truth", "p.toml")
    assert audited["verdict"] == "holds" and audited["targets"]["max_miss"]["limit"] == found["miss_bound"]
    mcdcli.report("r.csv", "review.html", "p.toml")
    assert found["promise"] in Path("review.html").read_text()


def test_regression_needs_a_tolerance_and_is_told_a_likely_one(cli, tmp_path):
    study = regression_study(tmp_path, count=200)
    arguments = "calibrate", study.model, study.table, "--labels", "truth"
    result = cli(*arguments)
    tolerance = re.search(r"needs --tolerance X.* nine in ten within (\S+)\.", said(result))[1]
    rows = json.loads(cli(*arguments, "--tolerance", tolerance, "--json").stdout)["choices"]
    assert result.exit_code == 2 and 0.05 < rows[0]["error"] < 0.15 and "miss" not in rows[0]
    assert f"are off by more than {tolerance}" in check_row(cli, rows[3])["promise"]
    assert "With --tolerance X" in said(cli(*arguments, "--refer-rate", 0.2, "-o", "p.toml"))
    assert targets_in("p.toml") == {"confidence": 0.95, "refer-rate": 0.2}


def test_a_multilabel_answer_is_wrong_if_any_label_is(cli, tmp_path):
    def label_of(logits, random):
        return ";".join(np.array(["x", "y"])[logits + random.logistic(size=2) > 0]) or "none"

    study = make_study(
        tmp_path, 2, label_of, 'task = "multilabel"\nclasses = "x,y"\noutput-kind = "logits"', 200
    )
    first = mcdcli.calibrate(study.model, study.table, "truth", input_checks=0)["choices"][0]
    answers = mcdcli.score(study.model, study.table, features=FEATURES)["prediction"].to_pylist()
    assert first["error"] == np.mean(np.array([each or "none" for each in answers]) != study.labels)
    check_row(cli, first)


def test_a_low_cutoff_shows_its_false_alarms(cli, binary, frame):
    flags = "--labels", "truth", "--max-miss", 0.1, "--cutoff", 0.001, "-o", "p.toml"
    result = cli("calibrate", binary.model, binary.table, *flags)
    rows = mcdcli.score(binary.model, frame, "p.toml").to_pandas()[frame.truth == "well"]
    counted = f"{((rows.prediction == 'ill') & ~rows.refer).sum()} of the {len(rows)} negatives"
    assert f"False alarms: {counted}" in said(result) and f"many false alarms: {counted}" in result.stderr


def test_a_model_that_should_learn_gets_the_command_that_teaches_it(cli, binary, frame):
    frame = frame[:300].assign(truth=np.where(frame.a[:300] > 0, "ill", "well"), site="north")
    frame.to_csv("t.csv", index=False)
    arguments = "calibrate", binary.model, "t.csv", "--labels", "truth", "--group", "site"
    refused = cli(*arguments, "--max-error", 0.01, "-o", "p.toml").stderr
    advised = cli(*arguments, "--refer-rate", 0.3, "--second-opinion", "-o", "p.toml").stdout
    assert "Retraining would pay" in advised
    renewal = cli(*arguments, "--config", "p.toml", "--max-error", 0.01, "-o", "p.toml").stderr.splitlines()
    assert renewal[-2].endswith("-o adapted.onnx") and renewal[-1].startswith("Kept from")
    (command,) = {text.splitlines()[-1] for text in (refused, advised, cli(*arguments).stdout)}
    pasted(cli, command)
    found = mcdcli.calibrate("adapted.onnx", "t.csv", "truth", refer_rate=0.3, output="p.toml")
    assert found["items"] == 150 and "shaped the rule" not in found["evidence"]
    assert "The input checks learnt from 150 items" in found["rule"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--labels truth --max-error 0.1", "needs -o FILE"),
        ("--labels truth -o p.toml", "leave out -o"),
        ("", "choices needs --labels"),
        ("--labels truth --measure borderline", "needs a --cutoff"),
        ("--refer-rate 0 -o p.toml", "needs --labels"),
        ("--labels truth --refer-rate 20 -o p.toml", "between 0 and 1"),
    ],
)
def test_what_is_missing_is_named(cli, binary, flags, words):
    result = cli("calibrate", binary.model, binary.table, *flags.split())
    assert result.exit_code == 2 and words in said(result)
