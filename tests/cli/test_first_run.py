"""What a first run lacks, and flags that are given twice."""

import shlex
import sys

import pytest
import torch
from torch import nn

import mcdcli
from mcdcli.api import FLAGS

PICTURES = "sample_models/digits/images"


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    torch.jit.script(model).save(file := tmp_path_factory.mktemp("bare") / "my model.pt")
    return file


@pytest.mark.parametrize(
    ("given", "lacking"),
    [
        ((), "--pixels, --size, --dropout"),
        (("--dropout", "0.1"), "--pixels, --size"),
        (("--dropout", "0.1", "--pixels", "unit"), "--size"),
        (("--size", "32", "--resize", "pad"), "--pixels, --dropout"),
    ],
)
def test_one_error_lists_all_that_is_lacking_with_a_command_that_works(
    given, lacking, bare, cli, monkeypatch
):
    arguments = ["score", str(bare), PICTURES, *given]
    monkeypatch.setattr(sys, "argv", ["mcdcli", *arguments])
    refused = cli(*arguments)
    assert refused.exit_code == (2 if "--dropout" in given else 1)
    assert f"needs {lacking}." in refused.stderr
    command = shlex.split(refused.stderr.splitlines()[-1])
    assert command.count("--resize") == 1
    assert cli(*command[1:]).exit_code == 0


def test_python_is_told_the_keywords(bare):
    with pytest.raises(mcdcli.McdcliError) as refused:
        mcdcli.evaluate(bare, PICTURES, "folders")
    scorer = eval(str(refused.value).splitlines()[-1].strip(), {"mcdcli": mcdcli, "model": bare})
    assert len(scorer.score_inputs(PICTURES)) == 12


def test_inspect_names_resize_unless_it_is_settled(bare):
    assert "--resize stretch" in mcdcli.inspect(bare)["command"]
    assert "stretch" not in mcdcli.inspect(bare, resize="pad")["command"]


@pytest.mark.parametrize("command", FLAGS)
def test_no_flag_that_is_given_twice_drops_a_value(command, cli):
    single = [name for name, (each, _) in FLAGS[command].items() if each.metavar and not each.repeatable]
    for flag in ["--config", *(f"--{name.replace('_', '-')}" for name in single[::7])]:
        refused = cli(command, "a", "b", flag, "1", f"{flag}=2")
        assert refused.exit_code == 2
        assert f"{flag} is given as '1' and as '2'" in refused.stderr


def test_repeats_by_another_spelling_and_harmless_ones(cli):
    run = ("score", "sample_models/digits/digits.onnx", PICTURES)
    assert "give it once" in cli(*run, "-T", "5", "--passes", "6").stderr
    assert "with commas" in cli(*run, "--refer-class", "5", "--refer-class", "6").stderr
    assert "contradict" in cli(*run, "--areas", "--no-areas").stderr
    assert cli(*run, "-T", "5", "--passes", "5", "-q", "-q").exit_code == 0
