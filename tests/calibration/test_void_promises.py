"""Samples that would void a promise are refused or made right, and their honest twins pass."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mcdcli
from benchmarks import samples
from mcdcli.errors import UsageError, noted_warnings
from tests.labelled_study import FEATURES, binary_study, make_study, regression_study, sampled_class
from tests.scenes import DIGITS, put_digits

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return binary_study(tmp_path_factory.mktemp("binary"), 1000)


@pytest.fixture
def frame(study):
    return pd.read_csv(study.table)


@pytest.fixture
def calibrate(study, tmp_path):
    def run(table, labels="truth", model=study.model, **flags):
        flags = flags if flags.keys() & {"refer_rate", "coverage"} else {"max_error": 0.2} | flags
        return mcdcli.calibrate(model, table, labels, features=FEATURES, output=tmp_path / "p.toml", **flags)

    return run


def scores_of(study, frame):
    return mcdcli.score(study.model, frame, features=FEATURES).to_pandas()


def with_labels_for(frame, which):
    return frame.assign(truth=frame.truth.where(which))


@pytest.mark.parametrize(
    "chosen",
    [
        "least_confidence < least_confidence.median()",
        "least_confidence > least_confidence.median()",
        "least_confidence < least_confidence.quantile(0.85)",
        "0.25 < `std`.rank(pct=True) < 0.75",
        "prediction == 'ill' | index % 3 == 0",
        "refer | index % 5 == 0",
        "~refer",
    ],
)
def test_labels_that_were_selected_are_refused(study, frame, calibrate, tmp_path, chosen):
    some = with_labels_for(frame, scores_of(study, frame).eval(chosen, engine="python"))
    with pytest.raises(UsageError, match="no random sample of this input"):
        calibrate(some)
    assert not (tmp_path / "p.toml").exists()


def test_evaluate_says_that_the_labels_were_selected(study, frame):
    some = with_labels_for(frame, scores_of(study, frame).least_confidence > 0.3)
    assert "no random sample" in " ".join(mcdcli.evaluate(study.model, some, "truth")["warnings"])


def test_a_budget_is_refused_on_selected_labels_and_holds_without_them(study, frame, calibrate, tmp_path):
    some = with_labels_for(frame, ~scores_of(study, frame).refer)
    with pytest.raises(UsageError, match="--refer-rate alone needs none"):
        calibrate(some, refer_rate=0.2)
    assert 100 < calibrate(some, None, refer_rate=0.2)["referred"] < 200


def test_a_budget_counts_the_unreadable_items_that_nobody_labelled(frame, calibrate):
    frame.loc[:39, ["a", "truth"]] = None
    found = calibrate(frame, refer_rate=0.2)
    assert (found["items"], found["unscored"]) == (1000, 40) and found["referred"] < 200
    assert calibrate(frame)["items"] == 960


def test_selection_shows_in_other_tasks(tmp_path, calibrate):
    grades, values = (
        make_study(tmp_path / "g", 4, sampled_class, 'task = "multiclass"'),
        regression_study(tmp_path / "v"),
    )
    for study, left in ((grades, grades.plain.argmax(axis=1) == 1), (values, values.plain[:, 0] > 3)):
        table = pd.read_csv(study.table)
        with pytest.raises(UsageError, match="no random sample"):
            calibrate(with_labels_for(table, ~left), model=study.model, coverage=0.8)
        assert calibrate(with_labels_for(table, table.index % 2 == 0), model=study.model, coverage=0.8)


def test_a_few_hard_items_that_were_skipped_count_against_the_rule(study, frame, calibrate):
    hard = scores_of(study, frame).least_confidence.rank(ascending=False) <= 30
    wrong = (scores_of(study, frame).prediction != frame.truth)[~hard].sum()
    with pytest.warns(mcdcli.McdcliWarning, match="30 items have no answer, and count against the rule"):
        found = calibrate(with_labels_for(frame, ~hard), max_error=0.5, input_checks=0, measure="std")
    counted = int(found["evidence"].split("tested it: ")[1].split()[0])
    assert found["items"] == 1000 and not found["threshold"] and counted > wrong
    assert found["choices"][0]["error"] == (wrong + 30) / 1000


def test_groups_may_be_sampled_at_rates_of_their_own(study, frame, calibrate):
    frame["site"] = np.where(scores_of(study, frame).prediction == "ill", "ward", "street")
    some = with_labels_for(frame, (frame.site == "ward") | (frame.index % 2 == 0))
    assert "street" in calibrate(some, group="site")["groups"]
    with pytest.raises(UsageError, match="no random sample"):
        calibrate(some)


def test_whole_cases_that_only_the_labels_name_are_a_random_sample(frame, calibrate):
    eyes = pd.concat([frame.assign(a=frame.a + at / 1000, case=frame.id) for at in range(4)]).sort_index()
    eyes = eyes.assign(id=[f"e{at}" for at in range(len(eyes))])
    labels = eyes[["id", "truth", "case"]].rename(columns={"truth": "label"})[:2000]
    found = calibrate(eyes.drop(columns="case"), labels)
    assert (found["items"], found["cases"]) == (2000, 500) and "of the cases" in found["promise"]


@pytest.mark.parametrize("labels", ["truth", None])
@pytest.mark.parametrize(
    ("times", "noise", "words"),
    [
        (10, 0, "too many to be chance"),
        ([1, 2, 5] * 20, 0, "too many to be chance"),
        (5, 0.003, "a near-copy"),
    ],
)
def test_copies_under_other_ids_are_refused(frame, calibrate, labels, times, noise, words):
    copies = frame.loc[frame.index[:60].repeat(times)].reset_index(drop=True)
    copies[FEATURES] += np.random.default_rng(0).normal(0, noise, (len(copies), 4))
    copies = copies.assign(patient=copies.id, id=[f"r{at}" for at in copies.index])
    with pytest.raises(UsageError, match=words):
        calibrate(copies, labels, refer_rate=0.3)
    with pytest.raises(UsageError, match=words):
        calibrate(copies, labels, refer_rate=0.3, case="id")
    assert calibrate(copies, labels, refer_rate=0.3, case="patient")["cases"] == 60


def test_honest_repeats_all_count(frame, calibrate):
    frame.loc[frame.index % 3 == 0, [*FEATURES, "truth"]] = [-0.8, -0.5, 0.6, -0.9, "well"]
    with noted_warnings() as warned:
        assert calibrate(frame, refer_rate=0.4)["items"] == 1000
    assert not [each for each in warned if "cop" in each]


def test_ids_that_repeat_are_one_source(frame, calibrate):
    twice = frame.assign(id=[f"p{at // 2}" for at in frame.index])
    with pytest.raises(UsageError, match=r"500 ids are repeated.*--case-pattern '\(\.\+\)'"):
        calibrate(twice)
    assert calibrate(twice, case_pattern="(.+)", max_error=0.3)["cases"] == 500
    frame.loc[1, "id"] = "p0"
    assert calibrate(frame)["items"] == 999


@pytest.mark.parametrize("labels", ["truth", None])
def test_a_column_of_cases_in_the_input_must_be_named(frame, calibrate, tmp_path, labels):
    frame.assign(Case=frame.index // 2).to_csv(table := tmp_path / "t.csv", index=False)
    with pytest.raises(UsageError, match="Give --case case"):
        calibrate(table, labels, refer_rate=0.3)
    assert calibrate(table, labels, refer_rate=0.3, case="case")["cases"] == 500
    assert "cases" not in calibrate(frame.assign(case=frame.index), labels, refer_rate=0.3)


def test_a_column_called_case_may_be_the_label(frame, calibrate):
    frame = frame.rename(columns={"truth": "case"})
    assert "cases" not in calibrate(frame, "case")
    assert "cases" not in calibrate(frame.drop(columns="case"), frame[["id", "case"]], label_column="case")


def test_evaluate_finds_the_cases_of_a_policy_in_the_labels(study, frame, calibrate, tmp_path):
    labels = pd.DataFrame({"id": frame.id, "label": frame.truth, "person": frame.index // 2})
    calibrate(frame, labels, case="person", max_error=0.3)
    assert tomllib.loads((tmp_path / "p.toml").read_text())["policy"]["items-a-case"] == 2
    assert mcdcli.evaluate(study.model, frame, labels, tmp_path / "p.toml")["cases"] == 500


def test_a_queue_is_no_input(study, frame, calibrate):
    frame["refer"] = scores_of(study, frame).refer
    for queue in (frame[frame.refer], frame.drop(columns="refer").assign(review_queue="referred")):
        with pytest.raises(UsageError, match="lists referred items only"):
            calibrate(queue, None, refer_rate=0.2)
    assert calibrate(frame)["items"] == 1000


def test_a_group_is_not_the_label(frame, calibrate):
    with pytest.raises(UsageError, match="which new items will not have"):
        calibrate(frame, group="truth")


@pytest.mark.parametrize(
    "scenario", [each for each in samples.SCENARIOS if each.honest], ids=lambda each: each.name
)
def test_honest_samples_are_not_refused(scenario):
    assert samples.simulate(scenario, 15) == 0


def test_what_a_finding_refers_still_counts_under_a_temperature(tmp_path):
    names = [f"{at % 3}/{at}.png" for at in range(60)]
    put_digits(tmp_path / "in", names)
    for level, name in enumerate(names[:6]):
        Image.new("L", (28, 28), level).save(tmp_path / "in" / name)
    given, policy = (DIGITS, tmp_path / "in"), tmp_path / "p.toml"
    found = mcdcli.calibrate(
        *given, "folders", refer_rate=0.6, temperature=True, input_checks=0, output=policy
    )
    assert "6 for their quality" in found["rule"]
    assert found["referred"] == sum(mcdcli.score(*given, policy)["refer"].to_pylist())
