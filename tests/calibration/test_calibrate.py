import json
import re
import shutil
import tomllib

import numpy as np
import pytest

import mcdcli
from tests.labelled_study import (
    FEATURES,
    binary_study,
    make_study,
    regression_study,
    rows_of,
    said,
    sampled_class,
    write_csv,
)


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    return binary_study(tmp_path_factory.mktemp("binary"), 1500)


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policies").mkdir()
    return tmp_path / "policies/policy.toml"


@pytest.fixture
def calibrate(cli, policy):
    def run(study, *flags, status=0, labels="truth"):
        result = cli(
            "calibrate", study.model, study.table, *["--labels", labels] * bool(labels), "-o", policy, *flags
        )
        assert result.exit_code == status, said(result)
        return said(result)

    return run


@pytest.fixture
def score(cli, policy):
    def run(study, *flags):
        result = cli("score", study.model, study.table, "--config", policy, *flags)
        assert result.exit_code == 0, said(result)
        return rows_of(result.stdout)

    return run


def stored(policy):
    return tomllib.loads(policy.read_text())


def referred(rows):
    return np.array([row["refer"] == "true" for row in rows])


@pytest.mark.parametrize(
    "flags",
    [
        "--max-error 0.05",
        "--max-error 0.08 --measure variation-ratio",
        "--max-error 0.05 --max-miss 0.05 --temperature --novelty 0.02 --refer-class ill -T 12 --seed 5 --cutoff 0.4",
    ],
)
def test_score_refers_exactly_what_calibration_counted(binary, calibrate, score, policy, flags):
    words = calibrate(binary, *flags.split())
    assert "With 95% confidence, at most" in words and "two eyes of one patient" in words
    rows = score(binary, "--batch-size", 7)
    refer = referred(rows)
    assert 0 < refer.sum() == stored(policy)["policy"]["calibration-referred"] < 1500
    tested, wrong, kept = re.search(
        r"other ([\d,]+) tested it: (\d+) wrong among the ([\d,]+)", words
    ).groups()
    which = np.argsort(np.random.PCG64(stored(policy)["seed"]).random_raw(1500))[
        -int(tested.replace(",", "")) :
    ]
    mistakes = np.array([row["prediction"] for row in rows]) != binary.labels
    assert [f"{each[which].sum():,}" for each in (mistakes & ~refer, ~refer)] == [wrong, kept]
    assert np.array_equal(mcdcli.Scorer(binary.model, config=policy).score(binary.x).refer, refer)


def test_novel_items_are_referred_and_the_file_is_checked(binary, calibrate, policy, cli, tmp_path):
    calibrate(binary, "--max-error", 0.05, "--novelty", 0.01, "--input-checks", 0)
    moved = shutil.move(policy.parent, tmp_path / "moved") / policy.name
    foreign = write_csv(
        tmp_path / "foreign.csv", [FEATURES, *np.random.default_rng(0).normal(0, 30, (50, 4))]
    )
    rows = rows_of(cli("score", binary.model, foreign, "--config", moved).stdout)
    assert [row["reason"] for row in rows] == ["novel"] * 50
    assert min(float(row["novelty"]) for row in rows) > stored(moved)["policy"]["checks"]["novelty"]["limit"]
    found = json.loads(
        cli(
            "evaluate",
            binary.model,
            binary.table,
            "--labels",
            "truth",
            "--config",
            moved,
            "--ood",
            foreign,
            "--json",
        ).stdout
    )
    assert (found["rule"]["referred"], found["ood"]["referred"]) == (
        stored(moved)["policy"]["calibration-referred"],
        50,
    )

    arrays = moved.with_name("policy.novelty.npz")
    arrays.write_bytes(arrays.read_bytes()[:-1])
    assert "is not the file" in said(cli("score", binary.model, foreign, "--config", moved))
    arrays.unlink()
    result = cli("score", binary.model, foreign, "--config", moved)
    assert result.exit_code == 1 and "cannot be read" in said(result) and not result.stdout


def test_the_policy_needs_no_other_file(binary, calibrate, policy, cli, tmp_path):
    scaler = write_csv(
        tmp_path / "scaler.csv", [["feature", "mean", "scale"], *([name, 0.1, 1.1] for name in FEATURES)]
    )
    calibrate(binary, "--refer-rate", 0.2, "--scaler", scaler, "--threads", 1)
    expected = mcdcli.Scorer(binary.model).score((binary.x - 0.1) / 1.1).mean
    scaler.unlink()
    alone = shutil.copy(binary.model, tmp_path / "renamed.onnx")
    shuffled = write_csv(
        tmp_path / "new.csv", [["extra", *FEATURES[::-1]], *([1, *x[::-1]] for x in binary.x)]
    )
    rows = rows_of(cli("score", alone, shuffled, "--config", policy).stdout)
    assert [float(row["mean"]) for row in rows] == pytest.approx(expected, abs=1e-4)
    assert {row["prediction"] for row in rows} == {"well", "ill"}
    assert stored(policy)["features"] == FEATURES and not {"scaler", "threads"} & stored(policy).keys()


def test_flags_that_picked_the_labelled_images_stay_out_of_the_policy(samples, cli, policy):
    model, images = samples / "digits/digits.onnx", samples / "digits/images"
    assert (
        cli("calibrate", model, images, "--refer-rate", 0.6, "--include", "*.png", "-o", policy).exit_code
        == 0
    )
    assert len(rows_of(cli("score", model, images, "--config", policy).stdout)) == 12


def test_an_ensemble_is_found_from_the_policys_folder(
    binary, calibrate, score, policy, tmp_path, monkeypatch, cli
):
    other = make_study(tmp_path / "other", 1, lambda *_: 0, "", 1, seed=1).model
    monkeypatch.chdir(tmp_path)
    calibrate(binary, "--refer-rate", 0.2, "--ensemble", "other/model.onnx")
    monkeypatch.chdir("/")
    assert referred(score(binary)).sum() == stored(policy)["policy"]["calibration-referred"]
    for arguments in ([other, binary.table], [binary.model, binary.table, "--ensemble", binary.model]):
        result = cli("score", *arguments, "--config", policy)
        assert result.exit_code in (1, 2) and "policy" in said(result) and not result.stdout


def test_a_budget_needs_no_labels(binary, calibrate, score):
    calibrate(binary, "--refer-rate", 0.1, "--ignore-columns", "truth", labels=None)
    assert 0.08 < referred(score(binary)).mean() < 0.1


def test_a_policy_can_be_calibrated_anew_with_other_flags(binary, calibrate, policy):
    calibrate(binary, "--max-error", 0.1, "--temperature", "--novelty", 0.01)
    calibrate(binary, "--max-miss", 0.05, "--config", policy, "-T", 10, "--without", "temperature,novelty")
    found = stored(policy)
    assert (found["passes"], found["policy"]["temperature"]) == (10, 1)
    assert "novelty" not in found["policy"]["checks"]


def test_grades_summed_to_a_positive(tmp_path, calibrate, score):
    study = make_study(tmp_path, 4, sampled_class, 'task = "multiclass"', 1000)
    assert "--positive" in calibrate(study, "--max-miss", 0.03, status=2)
    calibrate(study, "--max-miss", 0.03, "--positive", "2,3", "--temperature")
    rows = score(study)
    missed = np.array([row["prediction"] == "negative" for row in rows]) & ~referred(rows)
    assert 0 < missed[np.array(study.labels) >= 2].mean() < 0.03


def test_an_item_with_several_labels_is_wrong_if_any_is(tmp_path, calibrate, score, policy):
    names = np.array(["x", "y", "z"])
    settings = 'task = "multilabel"\nclasses = "x,y,z"\noutput-kind = "logits"'
    study = make_study(
        tmp_path, 3, lambda y, r: ";".join(names[y + r.logistic(size=3) > 0]) or "none", settings, 2000
    )
    calibrate(study, "--max-error", 0.25, "--temperature")
    rows = score(study)
    wrong = np.array(
        [(row["prediction"] or "none") != label for row, label in zip(rows, study.labels, strict=True)]
    )
    assert wrong[~referred(rows)].mean() < 0.25 < wrong.mean()
    assert referred(rows).sum() == stored(policy)["policy"]["calibration-referred"]


def test_regression_intervals(tmp_path, calibrate, score, policy, cli):
    study = regression_study(tmp_path, count=1000)
    assert "tau" in calibrate(study, "--coverage", 0.8)
    inside = [
        float(row["lower"]) <= y <= float(row["upper"])
        for row, y in zip(score(study), study.labels, strict=True)
    ]
    assert 0.8 <= np.mean(inside) < 0.86
    assert referred(score(study, "--threshold", 1.5)).any()  # the intervals do not rest on it
    assert cli("score", study.model, study.table, "--config", policy, "--interval", 0.5).exit_code == 2


def test_regression_errors_of_several_outputs(tmp_path, calibrate, score, policy):
    study = make_study(
        tmp_path,
        2,
        lambda y, r: ";".join(map(str, r.normal(y, np.hypot(*y) / 5))),
        'task = "regression"',
        1500,
    )
    assert "--tolerance" in calibrate(study, "--max-error", 0.15, status=2)
    calibrate(study, "--max-error", 0.15, "--tolerance", "1.5,2")
    rows, truth = score(study), np.array([label.split(";") for label in study.labels], float)
    wrong = (
        np.abs(np.array([[row["mean_0"], row["mean_1"]] for row in rows], float) - truth) > [1.5, 2]
    ).any(axis=1)
    assert wrong[~referred(rows)].mean() < 0.15 < wrong.mean()
    assert referred(rows).sum() == stored(policy)["policy"]["calibration-referred"]


def test_an_unreadable_item_counts_as_referred(binary, cli, policy, tmp_path):
    rows = [list(row.values()) for row in rows_of(binary.table.read_text())]
    for row in rows[:150]:
        row[1] = ""
    table = write_csv(tmp_path / "t.csv", [["id", *FEATURES, "truth"], *rows])
    arguments = "calibrate", binary.model, table, "--labels", "truth", "-o", policy, "--novelty", 0.01
    assert "no number of labels would do" in said(cli(*arguments, "--refer-rate", 0.05))
    assert cli(*arguments, "--refer-rate", 0.2).exit_code == 3
    scored = rows_of(cli("score", binary.model, table, "--config", policy).stdout)
    assert 150 < referred(scored).sum() == stored(policy)["policy"]["calibration-referred"] < 300


def test_a_target_out_of_reach_writes_nothing(binary, calibrate, policy):
    policy.write_text("the earlier policy")
    words = calibrate(binary, "--max-error", 0.0005, "--novelty", 0.01, status=1)
    assert re.search("would be needed|no number of labels", words)
    assert [file.read_text() for file in policy.parent.iterdir()] == ["the earlier policy"]


def test_labels_of_referred_items_only(binary, calibrate, cli, tmp_path):
    flags = "--max-error", 0.4, "--ignore-columns", "truth"
    results = tmp_path / "results.csv"
    cli(
        "score",
        binary.model,
        binary.table,
        "--only-referred",
        "--keep",
        "truth",
        "--ignore-columns",
        "truth",
        "-o",
        results,
    )
    assert "referred items only" in calibrate(
        binary, *flags, "--label-column", "truth", labels=results, status=2
    )
    bare = write_csv(
        tmp_path / "bare.csv",
        [["id", "label"], *([row["id"], row["truth"]] for row in rows_of(results.read_text()))],
    )
    assert "no random sample" in calibrate(binary, *flags, labels=bare, status=2)
    fair = write_csv(
        tmp_path / "fair.csv", [["id", "label"], *([f"p{at}", binary.labels[at]] for at in range(500))]
    )
    assert "random sample" not in calibrate(binary, *flags, labels=fair)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "needs a target"),
        ("--max-error 5", "between 0 and 1"),
        ("--max-error 0.1 --refer-rate 0.1", "one kind of target"),
        ("--max-error 0.1 --measure variance", "takes one of std"),
        ("--max-error 0.1 --tolerance 1", "is for regression"),
        ("--coverage 0.9 --measure std", "takes no --measure"),
        ("--max-error 0.1 --confidence 0.05", "write 0.95"),
        ("--max-error 0.1 --confidence 95", "between 0 and 1"),
    ],
)
def test_wrong_targets(binary, calibrate, policy, flags, words):
    assert words in calibrate(binary, *flags.split(), status=2)
    assert not policy.exists()


def test_no_input_is_overwritten(binary, cli):
    for output in (binary.model, binary.table):
        result = cli(
            "calibrate", binary.model, binary.table, "--labels", "truth", "--max-error", 0.1, "-o", output
        )
        assert result.exit_code == 2 and "overwrite" in said(result)
