"""Any two flags of `calibrate` give a policy that `score` applies as calibration counted, or a clear refusal."""

import tomllib
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import mcdcli
from mcdcli.int8.calibration import refusals, trial
from tests.labelled_study import FEATURES, binary_study, make_study, regression_study, sampled_class

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")

TARGETS = {"max_error": 0.35, "max_miss": 0.3, "refer_rate": 0.4, "coverage": 0.7}
OTHERS = {
    "group": "site",
    "case": "patient",
    "confidence": 0.8,
    "measure": "std",
    "temperature": True,
    "input_checks": 0.05,
    "novelty": 0.05,
    "second_opinion": True,
    "int8": True,
    "passes": "auto",
    "stop_early": True,
    "cutoff": 0.4,
    "refer_class": "ill",
}


def untidy(study):
    """Whole patients lack their labels, and some items of either kind cannot be read."""
    frame = pd.read_csv(study.table)
    frame = frame.assign(patient=frame.index // 2, site=np.where(frame.index % 4 < 2, "north", "south"))
    frame.loc[frame.patient % 7 == 0, "truth"] = None
    frame.loc[frame.index % 53 == 0, "a"] = None
    return study.model, frame


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    made = {
        "binary": binary_study(tmp_path_factory.mktemp("binary"), 500),
        "multiclass": make_study(
            tmp_path_factory.mktemp("multiclass"),
            3,
            lambda y, random: ("well", "ill", "odd")[sampled_class(y, random)],
            'classes = "well,ill,odd"',
            500,
        ),
        "regression": regression_study(tmp_path_factory.mktemp("regression"), count=500),
    }
    with pytest.MonkeyPatch.context() as patch:  # these networks are too small for int8 to gain
        patch.setattr(trial, "time_ratio", lambda *_: 0.5)
        patch.setattr(refusals, "_LEAST_SHARE", 0)
        yield {task: untidy(study) for task, study in made.items()}


def check_policy(model, frame, policy, labels="truth", **flags):
    found = mcdcli.calibrate(model, frame, labels, features=FEATURES, output=policy, **flags)
    rows = mcdcli.score(model, frame, policy).to_pandas()
    used = frame.truth.notna() if labels else slice(None)
    assert (len(rows[used]), rows.refer[used].sum()) == (found["items"], found["referred"])
    assert ("temperature" in flags) == (tomllib.loads(policy.read_text())["policy"]["temperature"] != 1)


@pytest.mark.parametrize(("number", "pair"), enumerate(combinations(OTHERS, 2)), ids=str)
def test_two_flags_with_a_target(studies, tmp_path, number, pair):
    """The targets take turns, which also pairs each of them with each flag."""
    targets = [name for name in TARGETS if name != "coverage" or "measure" not in pair]
    target = targets[number % len(targets)]
    flags = {name: OTHERS[name] for name in pair} | {target: TARGETS[target]}
    if target == "refer_rate" and "refer_class" in pair:
        flags[target] = 0.95
    check_policy(*studies["binary"], tmp_path / "p.toml", **flags)


@pytest.mark.parametrize(
    ("task", "labels"), [("multiclass", "truth"), ("regression", "truth"), ("binary", None)]
)
@pytest.mark.parametrize("name", [name for name in OTHERS if name != "cutoff"])
def test_each_flag_in_other_tasks_and_without_labels(studies, tmp_path, task, labels, name):
    flags = {name: OTHERS[name], "refer_rate": 0.95 if name == "refer_class" else 0.4}
    refused = {"temperature", "second_opinion"} if task != "multiclass" else set()
    if name in refused or (task == "regression" and name in ("refer_class", "stop_early")):
        with pytest.raises(mcdcli.UsageError):
            check_policy(*studies[task], tmp_path / "p.toml", labels, **flags)
    else:
        check_policy(*studies[task], tmp_path / "p.toml", labels, **flags)
