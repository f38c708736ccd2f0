import json
import shlex

import pytest

import mcdcli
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
    assert "(tried at 3x224x224)" in text and "classifier.0 rate 0.3 element mask 32" in " ".join(
        text.split()
    )
    assert "IMAGES --pixels RANGE --size HxW --resize stretch\n" in text


def test_the_share_that_runs_once_counts_multiplications(cli, tmp_path):
    assert facts(cli, graphs.write(tmp_path))["share_run_once"] == pytest.approx(32 / (32 + 24))


def test_a_model_without_dropout_is_described_and_its_refusal_can_be_pasted(cli, shell, tmp_path):
    path = graphs.write(tmp_path, graphs.HIDDEN + "y = MatMul(h, w2)", name="my model.onnx")
    found = facts(cli, path)
    assert found["dropout_sites"] == [] and found["command"].endswith("TABLE --dropout 0.2 --task TASK")
    (tmp_path / "rows.csv").write_text("a,b,c,d\n1,2,3,4\n")
    refusal = shell("score", path, tmp_path / "rows.csv", "--task", "multiclass")
    assert refusal.returncode == 1
    pasted = cli(*shlex.split(refusal.stderr.splitlines()[-1])[1:])
    assert pasted.exit_code == 0 and "inserted" in pasted.stderr


def test_an_ambiguous_task_is_left_open(cli, tmp_path):
    found = facts(cli, networks.export(*networks.prepared(lambda: networks.mlp(outputs=1), (6,)), tmp_path))
    assert found["task"] is None and found["command"].endswith("--task TASK")


@pytest.mark.parametrize("projects", [False, True])
def test_trees_are_not_advised_to_take_dropout(projects, cli, tmp_path):
    from skl2onnx import to_onnx
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.tree import DecisionTreeRegressor

    steps = make_pipeline(*[PCA(2)] * projects, DecisionTreeRegressor())
    model = to_onnx(steps.fit(graphs.X, graphs.X[:, 0]), graphs.X, target_opset=17)
    (tmp_path / "tree.onnx").write_bytes(model.SerializeToString())
    command = facts(cli, tmp_path / "tree.onnx", "--task", "regression")["command"]
    assert command.endswith("TABLE --task regression --ensemble MODEL")
    with pytest.raises(mcdcli.McdcliError, match="--ensemble"):
        mcdcli.Scorer(tmp_path / "tree.onnx")


@pytest.mark.parametrize(
    ("shape", "inputs"),
    [
        ("1,128,4", "TABLE"),
        ("9,1,128", "TABLE"),
        ("128,4,1", "TABLE"),
        ("1,30,14", "TABLE"),
        ("1,128,23", "TABLE"),
        ("6,10,1", "TABLE"),
        ("3,32,512", "IMAGES"),
        ("1,8,8", "IMAGES"),
        ("3,48,192", "IMAGES"),
    ],
)
def test_sensor_windows_are_no_images(shape, inputs, cli, tmp_path):
    body = "f = Flatten(x)\n t = Constant<value=int64[4] {0, 1, 2, 3}>()\n g = Gather<axis=1>(f, t)\n"
    body += graphs.HIDDEN.replace("(x,", "(g,") + graphs.DROPOUT + graphs.OUT
    path = graphs.write(tmp_path, body, f"(float[N,{shape}] x) => (float[N,3] y)")
    command = shlex.split(facts(cli, path)["command"])
    assert command[3] == inputs and ("TASK" in command) == (inputs == "TABLE")


def test_a_scripted_recurrent_model_takes_no_images(cli, tmp_path):
    path = networks.export(*networks.prepared(networks.Recurrent, (5, 8)), tmp_path)
    assert shlex.split(facts(cli, path)["command"])[3] == "TABLE"
