"""Outputs that could be misread: class names, variance heads, regressors, detectors and spilled batches."""

import json
import warnings

import numpy as np
import onnx
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from torch import nn

import mcdcli
from tests.models import graphs
from tests.models.graphs import DROPOUT, HIDDEN, OUT, X
from tests.models.networks import export, mlp, prepared, slow_passes
from tests.models.test_outputs import ROUTES, ending_in

LABELLED = "(float[N,4] x) => (float[N,3] y, {}[N] label)"
BEST = HIDDEN + DROPOUT + OUT + "s = Softmax(y)\n best = ArgMax<axis=1, keepdims=0>(s)\n"


def classes(path, **settings):
    return list(mcdcli.inspect(path, **settings)["classes"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("zipmap", [False, True])
@pytest.mark.parametrize("make", [lambda: MLPClassifier(max_iter=5), LogisticRegression])
@pytest.mark.parametrize("labels", [[1, 2, 3, 1, 2], [4, 7, 4, 7, 7], ["é", "b", "c", "b", "c"]])
def test_scikit_learns_class_names(labels, make, zipmap, tmp_path):
    fitted = make().fit(X, labels)
    onnx.save(to_onnx(fitted, X, options={"zipmap": zipmap}, target_opset=17), tmp_path / "m.onnx")
    assert classes(tmp_path / "m.onnx") == list(map(str, fitted.classes_))


@pytest.mark.parametrize(
    ("lookup", "kind", "names"),
    [
        ("t = Constant<value=int64[3] {5, 3, 9}>()\n label = Gather(t, best)", "int64", "539"),
        ("t = Constant<value=int64[3] {0, 1, 1}>()\n label = Gather(t, best)", "int64", "012"),
        (
            'label = ai.onnx.ml.LabelEncoder<keys_int64s=[2, 0, 1], values_strings=["c", "a", "b"]>(best)',
            "string",
            "abc",
        ),
    ],
)
def test_class_names_that_the_best_column_is_looked_up_in(lookup, kind, names, tmp_path):
    assert classes(graphs.write(tmp_path, BEST + lookup, LABELLED.format(kind))) == list(names)


@pytest.mark.parametrize("route", ROUTES)
def test_class_names_in_a_torch_model(route, tmp_path):
    grades = torch.tensor([1, 2, 3, 4, 5])
    path, _, _ = ending_in(lambda z: (z.softmax(1), grades[z.argmax(1)]), tmp_path, route)
    assert classes(path) == list("12345")


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "join",
    [
        lambda values, noise: torch.stack([values, noise], -1),
        lambda values, noise: torch.stack([values, noise], 1),
        lambda values, noise: torch.stack([values, noise], -1)[:, None],
        lambda values, noise: torch.cat([values, noise], 1)[..., None],
    ],
)
def test_a_variance_head_along_any_axis(join, route, tmp_path):
    path, x, raw = ending_in(lambda z: join(z[:, :3], z[:, 3:]), tmp_path, route, lambda: mlp(6))
    scorer = mcdcli.Scorer(path, variance_head="log-variance")
    np.testing.assert_allclose(scorer.sample(x), raw[..., :3], atol=1e-5)
    scores = scorer.score(x)
    noise = raw[..., 3:].exp().mean(0).numpy()[range(len(x)), np.asarray(scores.target, int)]
    np.testing.assert_allclose(scores.aleatoric, noise, rtol=1e-4)


def test_a_variance_head_among_three_outputs(tmp_path):
    path, x, raw = ending_in(
        lambda z: {"mean": z[:, :2], "extra": z[:, 4:], "log_var": z[:, 2:4]}, tmp_path, "pt2-fixed"
    )
    passes = mcdcli.Scorer(path, variance_head="log-variance").sample(x)
    np.testing.assert_allclose(passes[..., :2], raw[..., :2], atol=1e-5)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (lambda z: z[:, :4].reshape(-1, 2, 2), "which axis"),
        (lambda z: (z[:, :3], z[:, 3:4]), "differ in size"),
    ],
)
def test_a_variance_head_that_does_not_pair_up_is_refused(ending, words, route, tmp_path):
    path, x, _ = ending_in(ending, tmp_path, route)
    with pytest.raises(mcdcli.UsageError, match=words):
        mcdcli.Scorer(path, variance_head="variance").score(x)


class Flattens(nn.Module):
    def __init__(self, hides=False):
        super().__init__()
        self.conv, self.drop, self.out = nn.Conv2d(3, 2, 2, 2), nn.Dropout(0.25), nn.Linear(32, 4)
        self.hides = hides

    def forward(self, x):
        scores = self.out(self.drop(self.conv(x).view(-1, 32)))
        return scores.view(x.size(0), -1) if self.hides else scores


@pytest.mark.parametrize("hides", [False, True])
@pytest.mark.parametrize("route", ["scripted", "traced", "onnx"])
def test_a_size_that_spills_into_the_batch_is_refused(route, hides, tmp_path):
    network, x = prepared(lambda: Flattens(hides), (3, 8, 8))
    if route == "onnx":
        path, free = tmp_path / "m.onnx", {"x": [0, 2, 3]}
        torch.onnx.export(network, (x,), path, input_names=["x"], dynamic_axes=free, dynamo=False)
    else:
        path = export(network, x, tmp_path, route)
    for size, rows in (("16x16", "4"), ("4x8", "0.5")):
        with pytest.raises(mcdcli.McdcliError, match=f"into {rows} rows.*--size"):
            mcdcli.inspect(path, size=size, dropout=0.25)
    assert mcdcli.inspect(path, size=8, dropout=0.25)["output_shape"] == [4]


def test_a_row_for_each_step_is_no_spill_and_no_list_of_classes(tmp_path):
    path, x, _ = ending_in(lambda z: z.reshape(-1, 3), tmp_path, "traced", mlp, (4, 6))
    wanted = slow_passes(prepared(mlp, (4, 6))[0], x).reshape(20, len(x), -1)
    np.testing.assert_allclose(mcdcli.Scorer(path, task="regression").sample(x), wanted, atol=1e-5)
    with pytest.raises(mcdcli.McdcliError, match="--task regression"):
        mcdcli.Scorer(path).score(x)


def test_a_table_model_that_may_be_a_regressor(cli, tmp_path):
    path = graphs.write(tmp_path)
    with pytest.warns(mcdcli.McdcliWarning, match="--task regression"):
        mcdcli.Scorer(path).score(X)
    assert json.loads(cli("inspect", path, "--json").stdout)["command"].endswith("TABLE --task TASK")
    with warnings.catch_warnings():
        warnings.simplefilter("error", mcdcli.McdcliWarning)
        for settings in ({"task": "multiclass"}, {"classes": "a,b,c"}):
            mcdcli.Scorer(path, **settings).score(X)


def test_a_name_alone_makes_no_detector(tmp_path):
    body = HIDDEN + DROPOUT + "fraud_detection = MatMul(d, w2)"
    path = graphs.write(tmp_path, body, "(float[N,4] x) => (float[N,3] fraud_detection, float[N,8] h)")
    np.testing.assert_allclose(mcdcli.Scorer(path, task="regression").sample(X), graphs.expected(), atol=1e-5)


def test_scores_beside_what_may_be_boxes_are_not_picked_unasked(tmp_path):
    path, _, _ = ending_in(lambda z: {"boxes": z[:, :4], "scores": z[:, 2:]}, tmp_path, "pt2-fixed")
    with pytest.raises(mcdcli.UsageError, match="--output-name"):
        mcdcli.Scorer(path)
