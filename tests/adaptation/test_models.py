"""`adapt` takes every kind of model and input that runs on ONNX Runtime, and refuses the others."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import mcdcli
from mcdcli import McdcliError, UsageError
from mcdcli.adaptation import pooling
from mcdcli.models.onnx import editing
from mcdcli.models.stages import pooled_stage
from tests.models import networks
from tests.scenes import SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


def predictions(model, inputs):
    return np.array(mcdcli.score(model, inputs)["prediction"].to_pylist())


@pytest.mark.parametrize(
    "shape", [(7,), (3, 30, 20), (20, 20, 3), (64, 9, 9), (200, 3, 3), (12, 16), (1, 9, 40), (2, 5, 6, 7)]
)
def test_the_graph_pools_a_stage_as_the_second_opinion_does(shape):
    graph = ir.Graph([], [], nodes=[], opset_imports={"": 11})
    value, width = pooling._pooled(graph, editing.add_input(graph, "x", np.float32, [None, *shape]), shape)
    graph.outputs.append(value)
    x = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    (found,) = onnxruntime.InferenceSession(editing.serialised(ir.Model(graph, ir_version=10))).run(
        None, {"x": x}
    )
    assert found.shape == (3, width)
    np.testing.assert_allclose(found, pooled_stage(x), atol=1e-5)


@pytest.mark.parametrize(
    ("make", "shape", "route"),
    [
        (networks.mlp, (6,), "pt2-fixed"),
        (networks.Cnn, (3, 8, 8), "traced"),
        (networks.Encoder, (5, 8), "onnx-legacy"),
        (networks.Recurrent, (5, 8), "scripted"),
        (lambda: nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3), nn.Softmax(1)), (6,), "scripted"),
    ],
)
def test_architectures_on_arrays(make, shape, route):
    network, x = networks.prepared(make, shape)
    model, random = networks.export(network, x, Path(), route), np.random.default_rng(0)
    labels = random.integers(2, size=400)
    x = (random.normal(size=(400, *shape)) + 2 * labels.reshape(-1, *[1] * len(shape)) - 1).astype(np.float32)
    np.savez("items.npz", x=x[:200], y=labels[:200] + 10)
    np.save("later.npy", x[200:])
    found = mcdcli.adapt(model, "items.npz", "y", output="new.onnx", task="multiclass")
    assert found["classes"] == ["10", "11"]
    assert (predictions("new.onnx", "later.npy").astype(int) == labels[200:] + 10).mean() > 0.9


def test_a_pipeline_with_categories_and_gaps():
    model, table = SAMPLES / "visits/visits.onnx", SAMPLES / "visits/other_clinic.csv"
    assert mcdcli.adapt(model, table, "label", output="new.onnx")["gained"]
    frame = pd.read_csv(table)
    frame.loc[0, "transport"] = "balloon"
    old, new = (
        mcdcli.score(each, frame, ignore_columns="label")["reason"].to_pylist()
        for each in (model, "new.onnx")
    )
    assert frame.isna().any().any()
    assert [each == "invalid" for each in new] == [each == "invalid" for each in old]


def test_a_model_whose_probabilities_saturate():
    skl2onnx, neural = pytest.importorskip("skl2onnx"), pytest.importorskip("sklearn.neural_network")
    x = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
    network = neural.MLPClassifier((16,), learning_rate_init=0.02, max_iter=30, random_state=0).fit(
        x, x[:, 0] > 0
    )
    Path("sure.onnx").write_bytes(
        skl2onnx.to_onnx(network, x[:1], options={"zipmap": False}).SerializeToString()
    )
    frame = pd.DataFrame(x, columns=list("abc")).assign(label=(x[:, 0] > 0.6) * 1)
    mcdcli.adapt("sure.onnx", frame, "label", output="new.onnx", classes="0,1")
    together, alone = (mcdcli.score("new.onnx", frame, batch_size=size)["mean"] for size in (64, 1))
    np.testing.assert_allclose(together, alone, atol=1e-4)


def test_a_forest():
    skl2onnx, ensemble = pytest.importorskip("skl2onnx"), pytest.importorskip("sklearn.ensemble")
    x = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
    forest = ensemble.RandomForestClassifier(5, random_state=0).fit(x, np.where(x[:, 0] > 0, "ill", "well"))
    Path("forest.onnx").write_bytes(skl2onnx.to_onnx(forest, x[:1]).SerializeToString())
    frame = pd.DataFrame(x, columns=list("abc")).assign(label=np.where(x[:, 0] > x[:, 1], "ill", "well"))
    assert not mcdcli.adapt("forest.onnx", frame, "label", output="new.onnx")["new_classes"]
    assert (predictions("new.onnx", frame) == frame.label).mean() > 0.95


def test_a_text_model_takes_its_tokenizer_and_its_limit_along():
    tiny = pytest.importorskip("tests.models.hub.tiny")
    tiny.bert(folder := Path("bert"))
    random = np.random.default_rng(0)
    kinds = random.choice(["good", "bad"], 300)
    texts = [
        " ".join([*random.choice(["the", "film", "is", "very"], random.integers(2, 7)), each])
        for each in kinds
    ]
    frame = pd.DataFrame(
        {
            "id": [f"t{at}" for at in range(300)],
            "text": texts,
            "label": np.where(kinds == "good", "cat", "eel"),
        }
    )
    assert mcdcli.adapt(folder, frame, "label", output="new.onnx", text_column="text")["gained"]
    shutil.rmtree(folder)
    Path("config.json").write_text(
        '{"max_position_embeddings": 4, "id2label": {"0": "a", "1": "b", "2": "c"}}'
    )

    with warnings.catch_warnings(action="error"):
        assert (predictions("new.onnx", frame) == frame.label).mean() > 0.95
    reasons = mcdcli.score("new.onnx", pd.DataFrame({"text": ["good " * 30, "good " * 31]}))[
        "reason"
    ].to_pylist()
    assert [each == "partial" for each in reasons] == [False, True]

    session = onnxruntime.InferenceSession("new.onnx")

    def logits(ids):
        given = {"input_ids": np.array([ids]), "attention_mask": np.array([ids]).clip(max=1)}
        zeros = np.zeros((1, len(ids)), np.int64)
        return session.run(None, {each.name: given.get(each.name, zeros) for each in session.get_inputs()})[0]

    np.testing.assert_allclose(logits([2, 6, 8, 3, 0, 0, 0]), logits([2, 6, 8, 3]), atol=1e-3)


def test_numbers_as_labels_are_new_classes_for_a_backbone_with_many():
    network, x = networks.prepared(lambda: networks.mlp(outputs=200), (6,))
    model, x = networks.export(network, x, Path()), torch.randn(300, 6)
    frame = pd.DataFrame(x.numpy(), columns=list("abcdef")).assign(label=(x[:, 0] > 0).int())
    found = mcdcli.adapt(model, frame, "label", output="new.onnx", task="multiclass")
    assert (found["task"], found["classes"]) == ("binary", ["0", "1"])
    # Labels that agree with the model name its own classes, however few of them.
    frame["label"] = network(x).argmax(axis=1)
    assert not mcdcli.adapt(model, frame, "label", output="own.onnx", task="multiclass")["new_classes"]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("cntk_mnist_batch1.onnx", {"pixels": "raw"}),
        ("torch20_mnist_bn_logsoftmax.onnx", {"input_mean": 0.1307, "input_std": 0.3081}),
        ("drop_torch22_op11.onnx", {"pixels": "unit"}),
    ],
)
def test_other_peoples_exports(shared_data, name, flags):
    with np.load(shared_data / "mnist/mnist.npz") as file:
        pixels, digits = file["x_train"][:400], file["y_train"][:400]
    pictures = [Image.fromarray(each).rotate(45) for each in pixels]
    mcdcli.adapt(
        shared_data / "models" / name, pictures[:200], digits[:200], output="new.onnx", set_aside=0, **flags
    )
    onnx.checker.check_model("new.onnx")
    assert (predictions("new.onnx", pictures[200:]).astype(int) == digits[200:]).mean() > 0.7


def test_segmentation_and_models_that_stay_on_torch_are_refused():
    np.save("maps.npy", np.zeros((40, 3, 8, 8), np.float32))
    np.save("rows.npy", np.zeros((40, 6), np.float32))
    np.save("labels.npy", np.arange(40) % 2)
    model = networks.export(*networks.prepared(networks.UNet, (3, 8, 8)), Path())
    with pytest.raises(UsageError, match="answers for every pixel"):
        mcdcli.adapt(model, "maps.npy", "labels.npy", output="new.onnx")

    class Spectral(nn.Linear):
        def forward(self, x):
            return super().forward(torch.fft.fft(x).real)

    model = networks.export(Spectral(6, 2), torch.randn(2, 6), Path(), "traced")
    with pytest.raises(McdcliError, match="does not export to ONNX"):
        mcdcli.adapt(model, "rows.npy", "labels.npy", output="new.onnx", task="multiclass")
