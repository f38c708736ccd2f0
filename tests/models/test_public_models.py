"""Files that other people exported."""

import csv
import io

import numpy as np
import pytest

import mcdcli

SCORED = {
    "drop_caffe2_squeezenet_fp16_op7.onnx": "--pixels raw",
    "drop_torch22_op11.onnx": "--pixels unit",
    "cntk_mnist_batch1.onnx": "--pixels raw --dropout 0.2",
    "torch20_mnist_bn_logsoftmax.onnx": "--input-mean 0.1307 --input-std 0.3081 --dropout 0.2",
    "torch29_external/model.onnx": "--input-mean 0.1307 --input-std 0.3081 --dropout 0.2",
    "paddle_textangle_cls.onnx": "--pixels signed --size 48x192 --dropout 0.2",
    "light_bvlc_alexnet.onnx": "--pixels unit",
    "light_squeezenet.onnx": "--pixels unit",
    "light_vgg19.onnx": "--pixels unit",
}
REFUSED = {"ultraface_two_outputs.onnx": "detector", "uint8_bytes_customop.onnx": "DecodeImage"}


def test_every_file_is_listed_here(shared_data):
    folder = shared_data / "models"
    assert {str(path.relative_to(folder)) for path in folder.rglob("*.onnx")} == {*SCORED, *REFUSED}


@pytest.mark.parametrize("name", SCORED)
def test_scored(name, shared_data, cli):
    picture = shared_data / "formats" / "jpeg" / "flower.jpg"
    result = cli("score", shared_data / "models" / name, picture, *SCORED[name].split())
    assert result.exit_code == 0, result.stderr
    (row,) = csv.DictReader(io.StringIO(result.stdout))
    assert 0 < float(row["mean"]) <= 1
    assert float(row["std"]) > 0 or name.startswith("light_")  # constant weights tie every class
    assert ("inserted" in result.stderr) == ("--dropout" in SCORED[name])


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name, shared_data, cli):
    result = cli("score", shared_data / "models" / name, shared_data / "formats" / "jpeg", "--pixels", "unit")
    assert result.exit_code == 1
    assert REFUSED[name] in result.stderr


@pytest.mark.parametrize(
    "name", ["cntk_mnist_batch1.onnx", "torch20_mnist_bn_logsoftmax.onnx", "torch29_external/model.onnx"]
)
def test_trained_digit_models_keep_their_accuracy_with_inserted_dropout(name, shared_data):
    mnist = np.load(shared_data / "mnist" / "mnist.npz")
    x = mnist["x_test"][:, None].astype(np.float32)
    x = x if name.startswith("cntk") else (x / 255 - 0.1307) / 0.3081
    scores = mcdcli.Scorer(shared_data / "models" / name, dropout=0.2).score(x)
    accuracy = (scores.prediction.astype(int) == mnist["y_test"]).mean()
    print(f"{name}: accuracy {accuracy:.4f}")
    assert accuracy >= 0.95
