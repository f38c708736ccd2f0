"""`policy_v1/` and `policy_v2/` are policies with the results that they gave. Later versions must repeat them."""

import shutil
from pathlib import Path

import pytest

from mcdcli.errors import UsageError
from mcdcli.settings import DECLARATIONS, load_settings, plain_values
from tests.labelled_study import rows_of
from tests.scenes import assert_same_rows

V1 = Path(__file__).parent / "policy_v1"


@pytest.fixture
def edited(tmp_path):
    def load(old, new):
        policy = shutil.copytree(V1, tmp_path / "copy") / "policy.toml"
        assert old in policy.read_text()
        policy.write_text(policy.read_text().replace(old, new))
        return load_settings(None, policy, {})

    return load


def test_a_policy_of_format_1_gives_the_results_that_it_gave(cli):
    rows = rows_of(cli("score", V1 / "model.onnx", V1 / "items.csv", "--config", V1 / "policy.toml").stdout)
    expected = rows_of((V1 / "expected.csv").read_text())
    assert [row["reason"] for row in rows] == [row["reason"] for row in expected]
    assert {row["reason"] for row in rows} == {"", "novel", "class", "uncertain"}
    for name in ("mean", "std", "novelty"):
        assert [float(row[name]) for row in rows] == pytest.approx(
            [float(row[name]) for row in expected], rel=1e-4, abs=1e-4
        )


def test_a_policy_of_format_2_gives_the_results_that_it_gave(cli):
    folder = V1.with_name("policy_v2")
    rows = rows_of(
        cli("score", V1 / "model.onnx", V1 / "items.csv", "--config", folder / "policy.toml").stdout
    )
    assert_same_rows(rows, rows_of((folder / "expected.csv").read_text()), but=("row_digest",))
    assert list(rows[0])[-3:] == ["borderline", "risk", "row_digest"] and "range" in {
        row["reason"] for row in rows
    }


@pytest.mark.parametrize(
    "flag",
    [
        {"passes": 21},
        {"seed": 1},
        {"threshold": "0.3"},
        {"refer_class": "well"},
        {"dropout": 0.1},
        {"cutoff": 0.4},
        {"classes": "ill,well"},
        {"features": "b,a,c,d"},
        {"scaler": "scaler.csv"},
        {"input_mean": 1},
        {"fast_decode": True},
    ],
    ids=lambda flag: next(iter(flag)),
)
def test_a_flag_that_would_void_the_guarantee_is_refused(flag):
    with pytest.raises(UsageError, match=f"--{next(iter(flag)).replace('_', '-')} differs .* void"):
        load_settings(None, V1 / "policy.toml", flag)


def test_other_flags_and_repeats_are_allowed():
    stored = load_settings(None, V1 / "policy.toml", {})
    assert load_settings(None, V1 / "policy.toml", plain_values(stored)) == stored
    flags = {
        "per_pass": True,
        "keep": "a",
        "threads": 1,
        "delimiter": ";",
        "id_column": "name",
        "exclude": "old/*",
    }
    assert flags.keys() <= DECLARATIONS.keys()
    assert load_settings(None, V1 / "policy.toml", flags).policy == stored.policy


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("passes = 20", "passes = 30", "was edited"),
        ("passes = 20", "passes = 20\ndropout = 0.1", "was edited"),
        ("\ntemperature = ", "\ntemperature = 1", "was edited"),
        ("\nseal = ", "\n# ", "was edited"),
        ("format = 1", "format = 4", "Upgrade mcdcli"),
        ("format = 1", "", "not a table that calibrate wrote"),
        ("mask-version", "# ", "lacks mask-version"),
        ("novelty-hash", "# ", "lacks novelty-hash"),
        ("mask-version", "masks", "has no masks"),
        ("mask-version = ", "mask-version = -", "mask-version is not valid .* Run mcdcli calibrate again"),
        ("\ntemperature = ", "\ntemperature = nan # ", "temperature is not valid"),
        ("\ntemperature = ", "\nint8 = 3\ntemperature = ", "int8 is not a table"),
        ("novelty-file = ", "novelty-file = 3 # ", "novelty-file is not valid .*takes a path"),
    ],
)
def test_an_edit_that_would_void_the_guarantee_is_refused(edited, old, new, words):
    with pytest.raises(UsageError, match=words):
        edited(old, new)


@pytest.mark.parametrize(
    ("old", "new"), [("passes = 20", "per-pass = true\npasses = 20  # a remark"), ("\n", "\r\n")]
)
def test_harmless_edits_are_allowed(edited, old, new):
    assert edited(old, new).policy.calibration_items == 1500
