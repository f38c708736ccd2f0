import json
import shlex

import pytest

from tests.models import graphs, networks


def facts(cli, *arguments):
    result = cli("inspect", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(("name", "format"), [("digits.onnx", "onnx"), ("digits.pt", "torchscript")])
def test_the_digit_model(name, format, cli, samples):
    found = facts(cli, samples / "digits" / name)
    assert (found["format"], found["task"], found["item_shape"]) == (format, "multiclass", [1, 28, 28])
    assert [(site["rate"], site["kind"], site["shape"]) for site in found["dropout_sites"]] == [
        (0.5, "element", [128])
    ]
    assert found["share_run_once"] > 0.99
    command = shlex.split(found["command"].replace("IMAGES", str(samples / "digits/images")))
    assert cli(*command[1:]).exit_code == 0


def test_a_scripted_model_with_no_settings(cli, tmp_path):
    path = networks.export(*networks.prepared(networks.efficientnet, (3, 16, 16)), tmp_path)
    text = cli("inspect", path).stdout
    assert "(tried at 3x224x224)" in text and "classifier.0  rate 0.3  element  mask 32" in text
    assert "IMAGES --pixels RANGE --size HxW\n" in text


def test_the_share_that_runs_once_counts_multiplications(cli, tmp_path):
    assert facts(cli, graphs.write(tmp_path))["share_run_once"] == pytest.approx(32 / (32 + 24))


def test_a_model_without_dropout_is_described_and_its_refusal_can_be_pasted(cli, shell, tmp_path):
    path = graphs.write(tmp_path, graphs.HIDDEN + "y = MatMul(h, w2)", name="my model.onnx")
    found = facts(cli, path)
    assert found["dropout_sites"] == [] and found["command"].endswith("TABLE --dropout 0.2")
    (tmp_path / "rows.csv").write_text("a,b,c,d\n1,2,3,4\n")
    refusal = shell("score", path, tmp_path / "rows.csv")
    assert refusal.returncode == 1
    pasted = cli(*shlex.split(refusal.stderr.splitlines()[-1])[1:])
    assert pasted.exit_code == 0 and "inserted" in pasted.stderr


def test_an_ambiguous_task_is_left_open(cli, tmp_path):
    found = facts(cli, networks.export(*networks.prepared(lambda: networks.mlp(outputs=1), (6,)), tmp_path))
    assert found["task"] is None and found["command"].endswith("--task TASK")
