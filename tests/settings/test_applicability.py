"""The table of where each flag applies."""

import pytest

import mcdcli
from mcdcli.api import FLAGS
from mcdcli.settings.applicability import RULES
from tests.scenes import CANCER, PATIENTS


def test_every_rule_is_about_flags_that_exist():
    known = {"--" + name.replace("_", "-") for flags in FLAGS.values() for name in flags}
    assert {flag for rule in RULES for flag in rule.flags.split()} <= known


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("dropout_at", "all", "--dropout-at says where to insert dropout; add its rate"),
        ("crop_rounding", "down", "--crop-rounding applies only to cropping"),
        ("maps_size", "model", "add --maps DIR"),
        ("bands", "1", "--bands is for pictures, and does nothing for a table"),
        ("sheet", "a", "which is no workbook"),
        ("tau", "1", "--tau does not apply to a"),
        ("output_frame", "whole", "--output-frame does not apply to a"),
    ],
)
def test_the_command_and_python_refuse_alike(cli, name, value, words):
    with pytest.raises(mcdcli.UsageError, match=words) as by_function:
        mcdcli.score(CANCER, PATIENTS, **{name: value})
    with pytest.raises(mcdcli.UsageError) as by_scorer:
        mcdcli.Scorer(CANCER, **{name: value}).score_inputs(PATIENTS)
    result = cli("score", CANCER, PATIENTS, "--" + name.replace("_", "-"), value)
    assert result.exit_code == 2
    assert result.stderr == f"error: {by_function.value}\n" == f"error: {by_scorer.value}\n"


def test_a_settings_file_may_hold_what_is_for_other_inputs(cli, tmp_path):
    (tmp_path / "s.toml").write_text('alpha = "drop"\nsheet = "a"\nmaps-size = "source"')
    assert cli("score", CANCER, PATIENTS, "--config", tmp_path / "s.toml").exit_code == 0
