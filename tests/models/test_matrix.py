"""Architecture by export route: each cell against torch's own dropout, for the sites that the file retains."""

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.ops import StochasticDepth

import mcdcli
from tests.models import networks

ARCHITECTURES = {
    # name: the network, an item's shape, and the kinds of its sites
    "mlp": (networks.mlp, (6,), ["element"] * 2),
    "cnn": (networks.Cnn, (3, 8, 8), ["channel", "element", "element"]),
    "mobilenet": (networks.mobilenet, (3, 32, 32), ["element"]),
    "efficientnet": (networks.efficientnet, (3, 16, 16), ["path", "element"]),
    "vit": (networks.vit, (3, 16, 16), ["element", "attention", "element", "element", "element"]),
    "encoder": (networks.Encoder, (5, 8), ["attention", "element", "element", "element"]),
    "lstm": (networks.Recurrent, (5, 8), ["recurrent", "element"]),
    "unet": (networks.UNet, (3, 8, 8), ["element"]),
}
# What the exporter itself throws away.
LOST = {
    "traced": {"attention"},
    "pt2-fixed": {"attention"},
    "onnx-legacy": {"recurrent"},
    "onnx-dynamo": {"attention"},
}
NOT_EXPORTABLE = {("cnn", "onnx-legacy")}  # the legacy exporter refuses active channel dropout
CELLS = [
    (name, route)
    for name in ARCHITECTURES
    for route in networks.ROUTES
    if (name, route) not in NOT_EXPORTABLE
]
PASSES = 1500


def torch_samples(network, x, lost):
    """(T, B, ...) from torch's own random dropout."""
    active = networks.with_dropout_active(network)
    for module in active.modules():
        if isinstance(module, nn.MultiheadAttention) and "attention" in lost:
            module.dropout = 0.0
        if isinstance(module, nn.RNNBase) and "recurrent" in lost:
            module.dropout = 0.0
        if isinstance(module, StochasticDepth):
            module.training = "path" not in lost
    torch.manual_seed(1)
    with torch.no_grad():
        outputs = active(x.repeat(PASSES, *[1] * (x.dim() - 1)))
    return outputs.reshape(PASSES, len(x), -1).numpy()


def assert_same_distribution(ours, theirs):
    """Means, and mean squared deviations, within five standard errors."""
    centre = theirs.mean(axis=0)
    for a, b in ((ours, theirs), ((ours - centre) ** 2, (theirs - centre) ** 2)):
        error = np.sqrt((a.var(axis=0) + b.var(axis=0)) / PASSES)
        assert (np.abs(a.mean(axis=0) - b.mean(axis=0)) <= 5 * error + 1e-5).all()


@pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")
@pytest.mark.parametrize(("name", "route"), CELLS)
def test_passes_are_distributed_as_torchs_own(name, route, tmp_path):
    make, shape, kinds = ARCHITECTURES[name]
    network, x = networks.prepared(make, shape)
    lost = LOST.get(route, set()) | (set() if route == "scripted" else {"path"})
    scorer = mcdcli.Scorer(networks.export(network, x, tmp_path, route), passes=PASSES, task="regression")
    ours = scorer.sample(x[:3])
    member = scorer._pipeline.model.bind((shape,)).members[0]
    assert member.program.engine == "onnxruntime", member.network.fallback
    assert [site.kind for site in member.plan.sites] == [kind for kind in kinds if kind not in lost]
    assert_same_distribution(ours, torch_samples(network, x[:3], lost))
    np.testing.assert_allclose(scorer.sample(x[2:3]), ours[:, 2:3], atol=1e-4)


@pytest.mark.parametrize(("name", "site"), [("encoder", "attention"), ("lstm", "recurrent")])
def test_the_comparison_notices_one_missing_site(name, site):
    network, x = networks.prepared(*ARCHITECTURES[name][:2])
    with pytest.raises(AssertionError):
        assert_same_distribution(torch_samples(network, x[:3], {site}), torch_samples(network, x[:3], set()))
