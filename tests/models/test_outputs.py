"""Which output holds the scores, and what it means, in every format."""

import numpy as np
import pytest
import torch
from torch import nn

import mcdcli
from tests.models import graphs
from tests.models.networks import UNet, export, mlp, prepared, slow_passes

ROUTES = ["traced", "pt2-fixed", "onnx-legacy"]


class Ending(nn.Module):
    def __init__(self, body, ending):
        super().__init__()
        self.body, self.ending = body, ending

    def forward(self, x):
        return self.ending(self.body(x))


def ending_in(ending, folder, route, make=lambda: mlp(5), shape=(6,)):
    """The file, its items, and (T, B, ...) logits."""
    body, x = prepared(make, shape)
    return export(Ending(body, ending).eval(), x, folder, route), x, torch.from_numpy(slow_passes(body, x))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "ending", [lambda z: (z, z.softmax(1).max(1).values), lambda z: ((p := z.softmax(1)), *p.topk(3))]
)
def test_a_summary_of_the_scores_is_never_taken_for_them(ending, route, tmp_path):
    with pytest.raises(mcdcli.UsageError, match="--output-name"):
        mcdcli.Scorer(ending_in(ending, tmp_path, route)[0])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "ending",
    [
        lambda z: z.softmax(-1)[..., 2:].sum(-1, keepdim=True),
        lambda z: 1 - z.sigmoid()[..., :1],
        lambda z: 1 / (1 + torch.exp(-z[..., :1])),
        lambda z: z.softmax(-1) @ torch.tensor([[0.0], [0], [1], [1], [1]]),
    ],
)
def test_arithmetic_after_a_squash_needs_the_output_kind(ending, route, tmp_path):
    path, x, logits = ending_in(ending, tmp_path, route)
    with pytest.raises(mcdcli.UsageError, match="--output-kind"):
        mcdcli.Scorer(path, task="binary").score(x)
    np.testing.assert_allclose(
        mcdcli.Scorer(path, output_kind="probabilities").sample(x), ending(logits), atol=1e-5
    )


def test_probabilities_that_do_not_add_up_are_no_classes(tmp_path):
    path, x, _ = ending_in(lambda z: z.softmax(1)[:, 1:], tmp_path, "traced")
    with pytest.raises(mcdcli.UsageError, match="--task multilabel"):
        mcdcli.Scorer(path).score(x)


def test_labels_that_exclude_each_other_stay_labels(tmp_path):
    path, x, _ = ending_in(lambda z: torch.cat([z[:, :1], -z[:, :1]], 1).sigmoid(), tmp_path, "traced")
    assert "target" in mcdcli.Scorer(path).score(x).columns


def test_a_spelled_out_softmax_over_pixels(tmp_path):
    path, x, logits = ending_in(
        lambda z: z.exp() / z.exp().sum(1, keepdim=True), tmp_path, "traced", UNet, (3, 8, 8)
    )
    np.testing.assert_allclose(mcdcli.Scorer(path).sample(x), logits.softmax(2), atol=1e-5)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_variance_head_is_told_by_its_name(tmp_path):
    path, x, logits = ending_in(lambda z: {"log_var": z[:, :1], "mean": z[:, 1:2]}, tmp_path, "pt2-fixed")
    scores = mcdcli.Scorer(path, variance_head="log-variance").score(x)
    np.testing.assert_allclose(scores.mean, logits[..., 1].mean(0), atol=1e-5)
    np.testing.assert_allclose(scores.aleatoric, logits[..., 0].exp().mean(0), rtol=1e-4)


def test_an_svms_margins_are_refused(tmp_path):
    from skl2onnx import to_onnx
    from sklearn.svm import SVC

    model = to_onnx(SVC().fit(graphs.X, [0, 1, 0, 1, 1]), graphs.X, target_opset=17)
    (tmp_path / "svm.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(mcdcli.McdcliError, match="probability=True"):
        mcdcli.Scorer(tmp_path / "svm.onnx")
