"""Outputs that could be misread: class names, variance heads, regressors, detectors and spilled batches."""

import json
import warnings
from typing import NamedTuple

import numpy as np
import onnx
import pytest
import tomli_w
import torch
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier, MLPRegressor
from torch import nn

import mcdcli
from mcdcli.models.files import model_hash
from mcdcli.settings.seal import seal_of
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
@pytest.mark.parametrize(
    "make",
    [
        lambda: MLPClassifier(max_iter=5),
        LogisticRegression,
        GaussianNB,
        lambda: OneVsRestClassifier(LogisticRegression()),
    ],
)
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
        ("one = Constant<value=int64 {1}>()\n label = Add(best, one)", "int64", "123"),
        ("t = Constant<value=int64[3] {5, 3, 9}>()\n label = GatherElements(t, best)", "int64", "539"),
        (
            "t = Constant<value=int64[3] {5, 3, 9}>()\n n = Gather(t, best)\n"
            'label = ai.onnx.ml.LabelEncoder<keys_int64s=[3, 5, 9], values_strings=["b", "a", "c"]>(n)',
            "string",
            "abc",
        ),
        ("label = Constant<value=int64[3] {5, 3, 9}>()", "int64", "539"),
    ],
)
def test_class_names_that_the_best_column_is_looked_up_in(lookup, kind, names, tmp_path):
    assert classes(graphs.write(tmp_path, BEST + lookup, LABELLED.format(kind))) == list(names)


GRADES = torch.tensor([1, 2, 3, 4, 5])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "ending",
    [
        lambda z: (z.softmax(1), GRADES[z.argmax(1)]),
        lambda z: ((z / 1.5).softmax(1), GRADES[z.argmax(1)]),
        lambda z: (z.log_softmax(1).exp(), GRADES[z.topk(1).indices.squeeze(1)]),
    ],
)
def test_class_names_in_a_torch_model(ending, route, tmp_path):
    assert classes(ending_in(ending, tmp_path, route)[0]) == list("12345")


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("label", "names"),
    [
        (lambda z: z.argmax(1) + 1, "12345"),
        (lambda z: 1 + z.max(1).indices, "12345"),
        (lambda z: z.argmax(1, keepdim=True).int() + 3, "34567"),
        (lambda z: z.argmax(1) - 2, ["-2", "-1", "0", "1", "2"]),
        (lambda z: torch.tensor([0, 5, 6, 7, 8, 9])[z.argmax(1) + 1], "56789"),
        (lambda z: GRADES[z.argmax(1)] + 1, "23456"),
        (lambda z: z.argmax(1) - 2 + 5, "34567"),
        (lambda z: z.argmax(1) * 2, "02468"),
        (lambda z: 5 - z.argmax(1), "54321"),
        (lambda z: z.argsort(1, descending=True)[:, 0] + 1, "12345"),
        (lambda z: z.argmax(1) + 1 > 2, "01234"),
        (lambda z: z.amax(1) > torch.tensor([0.1, 0.2, 0.3, 0.4, 0.5])[z.argmax(1)], "01234"),
    ],
)
def test_class_names_that_are_counted_from_another_number(label, names, route, tmp_path):
    assert classes(ending_in(lambda z: (z.softmax(1), label(z)), tmp_path, route)[0]) == list(names)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("logits", "names"),
    [
        (lambda z: z[:, :3], "123"),
        (lambda z: torch.cat([z, z[:, :2] * 2], 1), "1234567"),
        (lambda z: z.view(-1, 5), "12345"),
    ],
)
def test_the_classes_need_not_be_the_last_layers_units(logits, names, route, tmp_path):
    path = ending_in(lambda z: ((y := logits(z)).softmax(1), y.argmax(1) + 1), tmp_path, route)[0]
    assert classes(path) == list(names)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("label", "names"), [(lambda side: side * 2 - 1, ["-1", "1"]), (lambda side: GRADES[side], ["1", "2"])]
)
def test_class_names_for_the_sides_of_a_cutoff(label, names, route, tmp_path):
    def ending(z):
        return (p := z.sigmoid()), label((p > 0.5).long())

    path, x, logits = ending_in(ending, tmp_path, route, lambda: mlp(1))
    sides = (logits.sigmoid().mean(0)[:, 0] > 0.5).tolist()
    assert list(mcdcli.Scorer(path).score(x).prediction) == [names[side] for side in sides]
    assert classes(ending_in(ending, tmp_path, route, lambda: mlp(2))[0]) == ["0", "1"]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "ending",
    [
        lambda z: ((-z).sigmoid(), (z > 0).long() * 2 - 1),
        lambda z: (z.sigmoid(), GRADES[(z * -1 > 0).long()]),
        lambda z: (z.sigmoid(), GRADES[(1 - z.sigmoid() > 0.5).long()]),
        lambda z: (z.sigmoid(), (z < 0).long() + 1),
        lambda z: (z.sigmoid(), torch.where(z > 0, 4, 2)),
        lambda z: (z.sigmoid(), torch.where(z.sigmoid() < 0.5, 2, 4)),
    ],
)
def test_each_side_of_a_cutoff_gets_the_models_own_label(ending, route, tmp_path):
    scores, labels = ending(torch.tensor([-1.0, 1.0]))
    wanted = [str(label) for label in labels[scores.argsort()].tolist()]
    assert classes(ending_in(ending, tmp_path, route, lambda: mlp(1))[0]) == wanted


@pytest.mark.parametrize("route", ROUTES)
def test_a_flag_for_low_scores_swaps_no_classes(route, tmp_path):
    path = ending_in(lambda z: ((p := z.sigmoid()), p < 0.9), tmp_path, route, lambda: mlp(1))[0]
    assert classes(path) == ["0", "1"]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "ending",
    [
        lambda z: ((-z).softmax(1), z.argmin(1) + 1),
        lambda z: ((torch.tensor(2.0) * z).softmax(1), z.argmax(1) + 1),
    ],
)
def test_class_names_of_distances_and_of_scaled_scores(ending, route, tmp_path):
    assert classes(ending_in(ending, tmp_path, route)[0]) == list("12345")


@pytest.mark.parametrize("route", ROUTES)
def test_a_rounded_value_with_a_shift_is_no_label(route, tmp_path):
    path, x, values = ending_in(lambda z: z.round() + 1, tmp_path, route)
    np.testing.assert_allclose(mcdcli.Scorer(path, task="regression").sample(x), values.round() + 1)


@pytest.mark.parametrize("route", ["traced", "pt2-fixed"])
@pytest.mark.parametrize("other", [lambda z: z[:, 1:].argmax(1) + 1, lambda z: z.argmin(1) + 1])
def test_the_number_of_another_column_names_no_classes(other, route, tmp_path):
    assert classes(ending_in(lambda z: (z.softmax(1), other(z)), tmp_path, route)[0]) == list("01234")


class CountsFromOne(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = mlp()

    def forward(self, x):
        scores = self.body(x).softmax(1)
        return scores, scores.argmax(1) + 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("route", ["scripted", "traced"])
def test_a_quantised_model_that_counts_from_one(route, tmp_path):
    network, x = prepared(CountsFromOne, (6,))
    small = torch.ao.quantization.quantize_dynamic(network)
    scorer = mcdcli.Scorer(export(small, x, tmp_path, route))
    assert list(scorer.score(x).prediction) == [str(at + 1) for at in scorer.sample(x).mean(0).argmax(1)]


class NamesItsAnswer(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.names = mlp(), ["none", "mild", "sévère"]

    def forward(self, x):
        scores = self.body(x).softmax(1)
        return scores, self.names[int(scores[0].argmax())]


class NamesEachAnswer(NamesItsAnswer):
    def forward(self, x):
        scores = self.body(x).softmax(1)
        return scores, [self.names[int(best)] for best in scores.argmax(1)]


class NamesFromAList(NamesItsAnswer):
    def forward(self, x):
        scores = self.body(x).softmax(1)
        best: list[int] = scores.argmax(1).tolist()
        return scores, [self.names[at] for at in best]


class NamesFromADict(NamesItsAnswer):
    def __init__(self):
        super().__init__()
        self.by_number = dict(reversed(list(enumerate(self.names))))

    def forward(self, x):
        scores = self.body(x).softmax(1)
        return scores, [self.by_number[int(best)] for best in scores.argmax(1)]


class ReturnsItsNames(NamesItsAnswer):
    def forward(self, x):
        return self.body(x).softmax(1), self.names


class WithFeatures(NamedTuple):
    scores: torch.Tensor
    features: list[str]
    labels: list[str]


class ReturnsTwoLists(NamesItsAnswer):
    def forward(self, x):
        return WithFeatures(self.body(x).softmax(1), ["age", "sex", "dose"], self.names)


class ReturnsItsGrades(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = mlp()
        self.register_buffer("grades", torch.tensor([3, 5, 7]))

    def forward(self, x):
        return {"p": self.body(x).softmax(1), "classes": self.grades}


@pytest.mark.parametrize("route", ["scripted", "pt2-fixed"])
def test_class_names_in_a_stored_output_of_a_torch_model(route, tmp_path):
    assert classes(export(*prepared(ReturnsItsGrades, (6,)), tmp_path, route)) == list("357")


@pytest.mark.parametrize(
    "make",
    [NamesItsAnswer, NamesEachAnswer, NamesFromAList, NamesFromADict, ReturnsItsNames, ReturnsTwoLists],
)
def test_class_names_in_a_scripted_list(make, tmp_path):
    network, x = prepared(make, (6,))
    best = slow_passes(nn.Sequential(network.body, nn.Softmax(1)), x).mean(0).argmax(1)
    scores = mcdcli.Scorer(export(network, x, tmp_path)).score(x)
    assert list(scores.prediction) == [network.names[at] for at in best]


def test_class_names_behind_a_cutoff(tmp_path):
    body = HIDDEN + DROPOUT + "z = MatMul(d, w2)\n m = ReduceMean<axes=[1]>(z)\n y = Sigmoid(m)\n"
    body += "half = Constant<value=float {0.5}>()\n g = Greater(y, half)\n i = Cast<to=7>(g)\n"
    body += "t = Constant<value=int64[2] {2, 4}>()\n label = Gather(t, i)"
    path = graphs.write(tmp_path, body, "(float[N,4] x) => (float[N,1] y, int64[N,1] label)")
    assert classes(path) == ["2", "4"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("zipmap", "names"), [(False, "012"), (True, "123")])
def test_a_policy_of_format_1_keeps_the_class_names_that_it_was_calibrated_with(zipmap, names, tmp_path):
    fitted, path = MLPClassifier(max_iter=5).fit(X, [1, 2, 3, 1, 2]), tmp_path / "m.onnx"
    onnx.save(to_onnx(fitted, X, options={"zipmap": zipmap}, target_opset=17), path)
    document = {
        "dropout": 0.2,
        "policy": {"format": 1, "model-hashes": [model_hash(path)], "mask-version": 1},
    }
    document["policy"]["seal"] = seal_of(document)
    (tmp_path / "p.toml").write_text(tomli_w.dumps(document))
    scores = mcdcli.Scorer(path, config=tmp_path / "p.toml", per_class=True).score(X)
    assert [name for name in scores.columns if name.startswith("mean_")] == [f"mean_{name}" for name in names]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "ending",
    [
        lambda z: z.softmax(1).topk(3),
        lambda z: z.topk(3).values.softmax(1),
        lambda z: z.sort(1).values,
        lambda z: (z.argmax(1), z.softmax(1).amax(1)),
        lambda z: tuple(z.softmax(1).max(1)),
    ],
)
def test_scores_that_have_lost_their_classes_are_refused(ending, route, tmp_path):
    path, x, _ = ending_in(lambda z: tuple(y) if isinstance(y := ending(z), tuple) else y, tmp_path, route)
    with pytest.raises(mcdcli.McdcliError, match="scores of all classes"):
        mcdcli.Scorer(path).score(x)


@pytest.mark.parametrize(
    ("values", "noise"),
    [("y_scaled", "s"), ("ovarian", "s"), ("denoised", "s"), ("y", "predVar"), ("y", "ystd")],
)
def test_a_name_must_say_noise_to_be_taken_for_it(values, noise, tmp_path):
    def ending(z):
        named = {values: z[:, :2], noise: z[:, 2:4]}
        return named if noise == "s" else dict(reversed(named.items()))

    path, x, raw = ending_in(ending, tmp_path, "pt2-fixed")
    passes = mcdcli.Scorer(path, variance_head="log-variance").sample(x)
    np.testing.assert_allclose(passes[..., :2], raw[..., :2], atol=1e-5)


def test_a_variance_head_with_two_readings_gets_a_warning(tmp_path):
    path, x, _ = ending_in(lambda z: z.reshape(-1, 2, 6), tmp_path, "traced", lambda: mlp(12))
    with pytest.warns(mcdcli.McdcliWarning, match="along the last axis"):
        mcdcli.Scorer(path, variance_head="log-variance").score(x)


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


class ConvolutionalHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 6, 8, 8), nn.Dropout(0.25), nn.Conv2d(6, 4, 1))

    def forward(self, x):
        return self.layers(x).view(x.size(0), -1)


class FlattensSteps(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.drop, self.out = nn.Conv1d(2, 2, 1), nn.Dropout(0.25), nn.Linear(32, 4)

    def forward(self, x):
        return self.out(self.drop(self.conv(x).view(-1, 32)))


class ScoresEachChannel(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.drop, self.out = nn.Conv2d(1, 5, 3), nn.Dropout(0.25), nn.Linear(5, 1)

    def forward(self, x):
        folded = self.conv(x.reshape(-1, 1, x.size(2), x.size(3))).mean((2, 3))
        return self.out(self.drop(folded)).view(x.size(0), -1)


@pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")
@pytest.mark.parametrize(
    ("make", "right", "wrong"),
    [(ConvolutionalHead, (3, 8, 8), (3, 16, 16)), (FlattensSteps, (2, 16), (2, 32))],
)
def test_other_spills(make, right, wrong, tmp_path):
    network, x = prepared(make, right)
    scorer = mcdcli.Scorer(export(network, x, tmp_path), task="multiclass")
    assert scorer.sample(x).shape == (20, len(x), 4)
    with pytest.raises(mcdcli.McdcliError, match="rows of the batch"):
        scorer.score(torch.zeros(2, *wrong))


class FlattensRows(nn.Module):
    def __init__(self, width=-1):
        super().__init__()
        self.body, self.width = mlp(), width

    def forward(self, x):
        return self.body(x.view(-1, 6)).view(x.size(0), self.width)


def with_free_width(network, x, folder, route):
    if route == "scripted":
        return export(network, x, folder)
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0, 1]}, "do_constant_folding": False}
    mode = torch.onnx.TrainingMode.TRAINING
    torch.onnx.export(network, (x,), folder / "m.onnx", dynamo=False, training=mode, **options)
    return folder / "m.onnx"


@pytest.mark.parametrize("route", ["scripted", "onnx"])
@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_a_table_whose_columns_spill_into_the_batch_is_refused(task, route, tmp_path):
    network, x = prepared(FlattensRows, (6,))
    path = with_free_width(network, x, tmp_path, route)
    passes = mcdcli.Scorer(path, task="regression").sample(x)
    np.testing.assert_allclose(passes, slow_passes(network, x), atol=1e-5)
    with pytest.raises(mcdcli.McdcliError, match=r"into 2 rows.*--features"):
        mcdcli.Scorer(path, task=task).score(torch.cat([x, x], 1))


class OneColumn(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.body = make()

    def forward(self, x):
        return self.body(x)[:, 1]


class ExpectedGrade(OneColumn):
    def forward(self, x):
        return self.body(x).softmax(1) @ torch.tensor([0.0, 1.0, 2.0])


class RowsInTheBatch(FlattensRows):
    def forward(self, x):
        return self.body(x.view(-1, 6))


class SomeColumns(FlattensRows):
    def forward(self, x):
        return self.body(x.view(-1, 6))[:, :2].reshape(x.size(0), -1)


class MeanOfParts(FlattensRows):
    def forward(self, x):
        return self.body(x.view(-1, 6)).view(x.size(0), -1, 3).mean(1)


@pytest.mark.parametrize(
    ("make", "route", "right", "wrong"),
    [
        (lambda: OneColumn(RowsInTheBatch), "onnx", (6,), (12,)),
        (lambda: OneColumn(RowsInTheBatch), "scripted", (6,), (12,)),
        (lambda: OneColumn(Flattens), "scripted", (3, 8, 8), (3, 16, 16)),
        (lambda: ExpectedGrade(RowsInTheBatch), "onnx", (6,), (12,)),
        (lambda: ExpectedGrade(RowsInTheBatch), "scripted", (6,), (12,)),
        (SomeColumns, "onnx", (6,), (12,)),
        (SomeColumns, "scripted", (6,), (12,)),
    ],
)
def test_a_spill_behind_chosen_columns_is_refused(make, route, right, wrong, tmp_path):
    network, x = prepared(make, right)
    scorer = mcdcli.Scorer(with_free_width(network, x, tmp_path, route), task="regression")
    np.testing.assert_allclose(scorer.sample(x), slow_passes(network, x).reshape(20, len(x), -1), atol=1e-5)
    with pytest.raises(mcdcli.McdcliError, match="rows of the batch"):
        scorer.score(torch.zeros(2, *wrong))


@pytest.mark.parametrize("route", ["scripted", "onnx"])
def test_a_mean_over_the_parts_of_a_row_is_no_spill(route, tmp_path):
    network, x = prepared(MeanOfParts, (12,))
    passes = mcdcli.Scorer(with_free_width(network, x, tmp_path, route), task="regression").sample(x)
    np.testing.assert_allclose(passes, slow_passes(network, x), atol=1e-5)


@pytest.mark.parametrize("route", ["scripted", "onnx"])
def test_a_row_that_is_parted_on_purpose_is_no_spill(route, tmp_path):
    network, x = prepared(lambda: FlattensRows(6), (12,))
    passes = mcdcli.Scorer(with_free_width(network, x, tmp_path, route), task="regression").sample(x)
    np.testing.assert_allclose(passes, slow_passes(network, x), atol=1e-5)


@pytest.mark.parametrize("route", ["scripted", "traced"])
def test_channels_folded_into_the_batch_on_purpose_are_no_spill(route, tmp_path):
    network, x = prepared(ScoresEachChannel, (3, 8, 8))
    passes = mcdcli.Scorer(export(network, x, tmp_path, route), task="regression").sample(x)
    np.testing.assert_allclose(passes, slow_passes(network, x), atol=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_several_targets_in_one_column_are_no_spill(tmp_path):
    fitted = MLPRegressor(max_iter=5).fit(X, X[:, :3])
    onnx.save(to_onnx(fitted, X, target_opset=17), tmp_path / "m.onnx")
    passes = mcdcli.Scorer(tmp_path / "m.onnx", task="regression", dropout=0.25).sample(X)
    hidden = np.maximum(X @ fitted.coefs_[0] + fitted.intercepts_[0], 0) * graphs.kept(units=100) / 0.75
    np.testing.assert_allclose(passes, hidden @ fitted.coefs_[1] + fitted.intercepts_[1], atol=1e-4)


def test_a_row_for_each_step_is_no_spill_and_no_list_of_classes(tmp_path):
    path, x, _ = ending_in(lambda z: z.reshape(-1, 3), tmp_path, "traced", mlp, (4, 6))
    wanted = slow_passes(prepared(mlp, (4, 6))[0], x).reshape(20, len(x), -1)
    np.testing.assert_allclose(mcdcli.Scorer(path, task="regression").sample(x), wanted, atol=1e-5)
    with pytest.raises(mcdcli.McdcliError, match="--task regression"):
        mcdcli.Scorer(path).score(x)


def test_a_table_model_that_may_be_a_regressor(cli, tmp_path):
    path = graphs.write(tmp_path)
    with pytest.raises(mcdcli.UsageError, match="--task regression"):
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
