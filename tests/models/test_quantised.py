"""Statically quantised models, against their float originals under the same masks."""

from itertools import product

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from torch import nn
from torch.ao import quantization as eager

import mcdcli
from mcdcli.models.messages import CLIPPED_WARNING
from tests.models import graphs
from tests.models.graphs import DROPOUT, HIDDEN, X
from tests.models.networks import described, export, prepared


def dense(activation=nn.ReLU):
    layers = [nn.Linear(6, 32), nn.Tanh(), nn.Dropout(0.5), nn.Linear(32, 16), activation(), nn.Linear(16, 3)]
    return nn.Sequential(*layers)


def convolutional():
    head = [nn.Conv2d(8, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32, 3)]
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Dropout(0.5), *head)


NETWORKS = [(dense, (6,)), (lambda: dense(lambda: nn.Hardtanh(0.0, 1.0)), (6,)), (convolutional, (3, 8, 8))]


class Items(quantization.CalibrationDataReader):
    def __init__(self, x):
        self._batches = iter([{"x": x.numpy()}])

    def get_next(self):
        return next(self._batches, None)


def assert_alike(small, original, x, **settings):
    ours, wanted = (
        mcdcli.Scorer(path, task="regression", **settings).sample(x) for path in (small, original)
    )
    np.testing.assert_allclose(ours, wanted, atol=0.05 * np.abs(wanted).max())
    np.testing.assert_allclose(ours.std(axis=0), wanted.std(axis=0), rtol=0.05, atol=0.01)


def quantised(make, shape, folder, form="QDQ", per_channel=False):
    network, x = prepared(make, shape)
    return *quantise(network, x, folder, form, per_channel), x


def quantise(network, x, folder, form, per_channel=False, activations="QUInt8"):
    model = onnx.load(export(network, x, folder, "onnx-legacy"))
    for node in model.graph.node:
        if node.op_type == "Dropout":  # ranges are measured with it off
            del node.input[2:]
    original, small = folder / "float.onnx", folder / "int8.onnx"
    onnx.save(model, original)
    if form == "dynamic":
        quantization.quantize_dynamic(original, small)
        return small, original
    quantization.quantize_static(
        original,
        small,
        Items(x),
        quantization.QuantFormat[form],
        per_channel=per_channel,
        activation_type=quantization.QuantType[activations],
    )
    return small, original


def shifted(by, *ending):
    network = nn.Sequential(*dense(), *ending)
    nn.init.constant_(network[5].bias, by)
    return network


def test_a_last_clip_holds_in_every_pass(tmp_path):
    small, original, x = quantised(lambda: shifted(4.5, nn.Hardtanh(0.0, 5.0)), (6,), tmp_path)
    assert_alike(small, original, x)


def test_an_output_whose_range_starts_at_zero_is_damped(tmp_path):
    (words,) = described(quantised(lambda: shifted(9), (6,), tmp_path)[0]).spread_warnings
    assert "passes below 0" in words


@pytest.mark.filterwarnings("error::mcdcli.McdcliWarning")
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(("make", "shape"), NETWORKS)
def test_ranges_measured_without_dropout_do_not_clip_the_passes(make, shape, form, per_channel, tmp_path):
    small, original, x = quantised(make, shape, tmp_path, form, per_channel)
    assert_alike(small, original, x)
    assert described(small).spread_warnings == ()


@pytest.mark.parametrize(
    ("form", "activations"), [*product(["QDQ", "QOperator"], ["QUInt8", "QInt8"]), ("dynamic", None)]
)
@pytest.mark.parametrize("shape", [(16,), (16, 1, 1)])
def test_integer_products_do_not_overflow(shape, form, activations, tmp_path):
    """Full-range weights on full-range inputs, which halve a sum on an x86 processor without VNNI."""
    first = nn.Linear(16, 8) if len(shape) == 1 else nn.Conv2d(16, 8, 1)
    network = nn.Sequential(first, nn.Flatten(), nn.Dropout(0.5), nn.Linear(8, 3)).eval()
    for layer in (first, network[3]):
        nn.init.ones_(layer.weight)
        nn.init.zeros_(layer.bias)
    x = torch.linspace(0.7, 1, 7 * 16).reshape(7, *shape)
    small, original = quantise(network, x, tmp_path, form, activations=activations)
    assert_alike(small, original, x)


def with_quantised_head(network, x):
    head = nn.Sequential(eager.QuantStub(), *network[3:], eager.DeQuantStub())
    head.qconfig = eager.QConfig(eager.default_observer, eager.default_per_channel_weight_observer)
    small = eager.prepare(nn.Sequential(*network[:3], head).eval())
    with torch.no_grad():
        small(x)
    return eager.convert(small)


@pytest.mark.filterwarnings("ignore::UserWarning", "error::mcdcli.McdcliWarning")
@pytest.mark.parametrize("route", ["scripted", "traced"])
@pytest.mark.parametrize(("make", "shape"), NETWORKS)
@pytest.mark.parametrize("inserted", [False, True])
def test_nor_do_torchs(make, shape, route, inserted, tmp_path):
    network, x = prepared(make, shape)
    (tmp_path / "float").mkdir()
    network = nn.Sequential(*network[:2], nn.Identity() if inserted else network[2], *network[3:]).eval()
    original = export(network, x, tmp_path / "float", route)
    path = export(with_quantised_head(network, x), x, tmp_path, route)
    assert_alike(path, original, x, **({"dropout": 0.5} if inserted else {}))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("route", ["scripted", "traced"])
def test_a_torch_layer_with_no_twin_damps_the_passes(route, tmp_path):
    network, x = prepared(lambda: dense(nn.ELU), (6,))
    path = export(with_quantised_head(network, x), x, tmp_path, route)
    assert described(path).spread_warnings == (CLIPPED_WARNING,)
    assert mcdcli.Scorer(path, task="regression").sample(x).std(axis=0).min() > 0


def test_so_does_an_onnx_operator(tmp_path):
    body = HIDDEN + DROPOUT + "step = Constant<value=float {0.01}>()\n zero = Constant<value=uint8 {128}>()\n"
    body += (
        "q = QuantizeLinear(d, step, zero)\n c = Concat<axis=1>(q, q)\n y = DequantizeLinear(c, step, zero)"
    )
    path = graphs.write(tmp_path, body, "(float[N,4] x) => (float[N,16] y)")
    assert described(path).spread_warnings == (CLIPPED_WARNING,)
    assert mcdcli.Scorer(path, task="regression").sample(X).max() == pytest.approx(1.27)
