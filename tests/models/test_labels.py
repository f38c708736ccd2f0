"""A graph's own label output names the classes, however it is computed."""

import numpy as np
import pytest
import torch
from torch import nn

import mcdcli
from mcdcli.settings import Settings
from mcdcli.upgrade.class_names import numbered_classes
from tests.models import graphs
from tests.models.networks import export, prepared


class Labelled(nn.Module):
    def __init__(self, width, label):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Dropout(0.01), nn.Linear(8, width))
        self.label = label

    def forward(self, x):
        z = self.body(x)
        return z.softmax(1) if z.shape[1] > 1 else z.sigmoid(), self.label(z)


def made(width, label, folder, route):
    network, x = prepared(lambda: Labelled(width, label), (6,))
    return export(network, x, folder, route), network, x


@pytest.mark.parametrize("route", ["traced", "pt2-active", "onnx-legacy"])
@pytest.mark.parametrize(
    ("width", "label", "names"),
    [
        (1, lambda z: z.sign().long(), ["-1", "1"]),
        (2, lambda z: (z[:, 1] - z[:, 0]).sign().long(), ["-1", "1"]),
        (3, lambda z: (z.argmax(1) + 1) % 3, ["1", "2", "0"]),
        (3, lambda z: torch.tensor([7, 4, 9])[(z.softmax(1).argmax(1) + 2) % 3], ["9", "7", "4"]),
    ],
)
def test_predictions_are_the_graphs_own_labels(width, label, names, route, tmp_path):
    path, network, x = made(width, label, tmp_path, route)
    assert list(mcdcli.inspect(path, shape=6)["classes"]) == names
    scores, wanted = network(x)
    clear = ((scores - 0.5).abs().amin(1) > 0.1) & ((scores.amax(1) > 0.6) | (width == 1))
    found = mcdcli.Scorer(path).score(x[clear].numpy()).prediction
    assert list(map(int, found)) == wanted[clear].flatten().tolist() != []


def test_a_reversed_answer_names_the_classes_only_if_it_is_called_a_label(tmp_path):
    path, network, x = made(1, lambda z: (z.sigmoid() < 0.5).long(), tmp_path, "traced")
    with pytest.raises(mcdcli.McdcliError, match="--classes"):
        mcdcli.Scorer(path).score(x.numpy())
    path = tmp_path / "named.onnx"
    torch.onnx.export(network, (x,), path, output_names=["p", "label"], dynamo=False)
    assert list(mcdcli.inspect(path, dropout=0.1)["classes"]) == ["1", "0"]


@pytest.mark.parametrize("route", ["traced", "onnx-legacy"])
@pytest.mark.parametrize(
    ("width", "other"),
    [
        (1, lambda z: z.sigmoid() < 0.5),  # a flag
        (2, lambda z: (z[:, 1] > z[:, 0]).long()),
        (3, lambda z: z.argmax(1) % 2),  # groups of classes
        (3, lambda z: (z.softmax(1).amax(1) > 0.9).long()),
    ],
)
def test_other_outputs_leave_the_numbers(width, other, route, tmp_path):
    path, _, _ = made(width, other, tmp_path, route)
    assert list(mcdcli.inspect(path, shape=6)["classes"]) == list(map(str, range(max(width, 2))))
    assert numbered_classes(path, Settings()) == ()


def graph(folder, label, kind="int64[N,1]"):
    body = graphs.HIDDEN + graphs.DROPOUT + "z = MatMul(d, w2)\n y = Softmax(z)\n" + label
    return graphs.write(folder, body, f"(float[N,4] x) => (float[N,3] y, {kind} label)")


TURNED = "b = ArgMax<axis=1>(y)\n o = Constant<value=int64 {1}>()\n n = Constant<value=int64 {3}>()\n"
TURNED += "s = Add(b, o)\n m = Mod(s, n)\n"


def test_a_label_may_be_a_float(tmp_path):
    path = graph(tmp_path, TURNED + "label = Cast<to=1>(m)", "float[N,1]")
    assert list(mcdcli.inspect(path, output_name="y")["classes"]) == ["1", "2", "0"]


def test_a_label_that_follows_no_score_needs_the_classes(tmp_path):
    path = graph(tmp_path, "label = ArgMin<axis=1>(z)")
    with pytest.raises(mcdcli.McdcliError, match="--classes"):
        mcdcli.Scorer(path).score(graphs.X)
    found = mcdcli.Scorer(path, classes="a,b,c").score(graphs.X).prediction
    assert list(found) == ["abc"[at] for at in np.argmax(graphs.softmax(graphs.expected()).mean(0), 1)]
    assert numbered_classes(path, Settings(), 2) == ("0", "1", "2")


def test_old_policies_keep_the_names_that_they_knew(tmp_path):
    numbers = ("0", "1", "2")
    path = graph(tmp_path, TURNED + "label = Identity(m)")
    assert [numbered_classes(path, Settings(), format) for format in (1, 2)] == [numbers, numbers]
    assert numbered_classes(path, Settings(classes=("a", "b", "c"))) == ()
    path = graph(tmp_path, TURNED + "label = Identity(s)")
    assert [numbered_classes(path, Settings(), format) for format in (1, 2)] == [numbers, ()]
    zipped = 'label = ai.onnx.ml.ZipMap<classlabels_strings=["a","b","c"]>(y)'
    assert (
        numbered_classes(graph(tmp_path, zipped, "seq(map(string, float))"), Settings(output_name="y")) == ()
    )


def test_a_classifier_nodes_label_may_be_changed_afterwards(tmp_path):
    weights = ", ".join(map(str, graphs.W2.T.ravel()))
    node = f"""b, y = ai.onnx.ml.LinearClassifier<classlabels_ints=[0, 1, 2], coefficients=[{weights}],
        intercepts=[0.0, 0.0, 0.0], post_transform="SOFTMAX">(d)\n"""
    body = graphs.HIDDEN + graphs.DROPOUT + node + TURNED.partition("\n")[2] + "label = Identity(m)"
    path = graphs.write(tmp_path, body, "(float[N,4] x) => (float[N,3] y, int64[N] label)")
    assert list(mcdcli.inspect(path)["classes"]) == ["1", "2", "0"]
    assert numbered_classes(path, Settings(), 2) == ("0", "1", "2")
