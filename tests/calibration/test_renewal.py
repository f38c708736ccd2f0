"""`calibrate --config policy.toml` repeats what the policy was asked for."""

import tomllib
from pathlib import Path

import pandas as pd
import pytest

import mcdcli
from mcdcli.calibration.renewal import target_of
from mcdcli.errors import UsageError
from mcdcli.settings import Policy
from mcdcli.settings.policy import StoredCheck, StoredFile
from tests.labelled_study import FEATURES, said

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def frame(clinic):
    return pd.DataFrame(clinic.rows[:1600])


@pytest.fixture
def calibrate(clinic, frame):
    def run(config=None, table=frame, labels="truth", **flags):
        output = "new.toml" if config else "old.toml"
        mcdcli.calibrate(clinic.model, table, labels, config, features=FEATURES, output=output, **flags)
        return tomllib.loads(Path(output).read_text().replace(f'"{Path(output).stem}.', '"'))

    return run


def test_a_renewal_on_the_same_items_is_the_same_policy(calibrate):
    flags = {"max_error": 0.35, "max_miss": 0.4, "confidence": 0.9, "group": "site", "case": "patient"}
    flags |= {
        "novelty": 0.03,
        "second_opinion": True,
        "measure": "risk",
        "temperature": True,
        "input_checks": 0,
    }
    old = calibrate(**flags)
    assert old["threshold"][0].startswith("risk") and old["policy"]["groups"] == ["north", "south"]
    new = calibrate("old.toml")
    for policy in (old, new):  # an archive holds the time at which it was written
        del policy["policy"]["seal"]
        for check in policy["policy"]["checks"].values():
            del check["hash"]
    assert new == old
    bare = calibrate("old.toml", without="group,cases,novelty,second-opinion,temperature,max-miss")
    assert not {"group", "items-a-case", "checks"} & bare["policy"].keys() and "case" not in bare
    assert bare["policy"]["temperature"] == 1 and "positives" not in bare["policy"]["promise"]


def test_a_new_target_keeps_the_group_and_says_so(cli, clinic, calibrate, frame):
    calibrate(max_error=0.15, group="site")
    arguments = (
        "calibrate",
        clinic.model,
        "t.csv",
        "--labels",
        "truth",
        "--config",
        "old.toml",
        "-o",
        "new.toml",
    )
    frame.to_csv("t.csv", index=False)
    words = said(cli(*arguments, "--refer-rate", 0.3, "--group", ""))
    assert "referred, overall and within each value of site" in words
    assert "Kept from the earlier policy: --group site." in words
    frame.drop(columns="site").to_csv("t.csv", index=False)
    result = cli(*arguments)
    assert result.exit_code == 2 and "no column 'site'" in said(result) and "--without drops" in said(result)


def test_cases_that_the_labels_named_are_looked_for_again(calibrate, frame):
    table, labels = frame.drop(columns="patient"), frame[["id", "truth", "patient"]]
    labels = labels.rename(columns={"truth": "label"})
    calibrate(table=table, labels=labels, max_error=0.15, case="patient")
    assert calibrate("old.toml", table, labels)["policy"]["items-a-case"] == 2
    with pytest.raises(UsageError, match="promise is about cases, and nothing here names them"):
        calibrate("old.toml", table)
    assert "items-a-case" not in calibrate("old.toml", table[::2], without="cases")["policy"]


@pytest.mark.parametrize(
    ("earlier", "flags", "expected"),
    [
        ({"max_error": 0.1}, {"max_miss": 0.2}, {"max_miss": 0.2}),
        ({"max_error": 0.1, "max_miss": 0.3}, {"max_miss": 0.2}, {"max_error": 0.1, "max_miss": 0.2}),
        ({"max_error": 0.1, "max_miss": 0.3}, {"refer_rate": 0.2}, {"refer_rate": 0.2}),
        ({"max_error": 0.1, "tolerance": [2.0]}, {"max_error": 0.2}, {"max_error": 0.2, "tolerance": (2,)}),
        ({"max_error": 0.1, "tolerance": [2.0], "measure": "std"}, {"coverage": 0.9}, {"coverage": 0.9}),
    ],
)
def test_a_target_replaces_the_earlier_one_unless_two_held_together(earlier, flags, expected):
    policy = Policy(("",), 1, targets=earlier | {"confidence": 0.99})
    assert target_of(flags, policy).stored() == expected | {"confidence": 0.99}


def test_int8_is_kept_and_an_unknown_rate_of_novelty_is_asked_for():
    checks, trunk = {"novelty": StoredCheck(3.0)}, StoredFile(Path("p.int8.npz"), "")
    policy = Policy(("",), 1, targets={"refer_rate": 0.2}, checks=checks, int8=trunk)
    with pytest.raises(UsageError, match="Give --novelty RATE again, or --without novelty"):
        target_of({}, policy)
    assert target_of({"novelty": 0.01}, policy).int8
    assert not target_of({"without": "novelty,int8"}, policy).int8


def test_without_is_refused_where_it_would_do_nothing():
    with pytest.raises(UsageError, match="name that with --config"):
        target_of({"refer_rate": 0.2, "without": "group"}, None)
    with pytest.raises(UsageError, match="remove one of them"):
        target_of({"group": "site", "without": "group"}, Policy(("",), 1))
    with pytest.raises(UsageError, match="--without takes one of"):
        target_of({"without": "seed"}, Policy(("",), 1))
