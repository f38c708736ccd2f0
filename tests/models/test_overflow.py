"""8-bit products on an x86 processor without VNNI, which valgrind and torch's own switches stand in for."""

import json
import os
import platform
import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.ao import quantization as eager
from torch.ao.nn import intrinsic, quantized

import mcdcli
from tests.models.networks import export, prepared

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 overflows")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::mcdcli.McdcliWarning")

# Full-range weights on full-range inputs: each sum is 16, and 8.1 if it overflows.
STORED = {
    "step": np.float32(1 / 255),
    "unit": np.float32(1 / 127),
    "out": np.float32(16 / 127),
    "both": np.float32(1 / 255 / 127),
    "rate": np.float32(0.5),
    "grid": np.array([-1, 16, 1, 1]),
    "unsigned": np.uint8(0),
    "signed": np.int8(-128),
    "zero": np.int8(0),
    "other_zero": np.int8(0),
    **{name: np.full((8, 16, 1, 1), 127, np.int8) for name in ("kernel", "other_kernel")},
    "ones": np.ones((16, 8), np.float32),
    "matrix": np.full((16, 8), 127, np.int8),
}
PRODUCTS = {
    "MatMulInteger": "p = MatMulInteger(q, matrix, {0}) c = Cast<to=1>(p) sums = Mul(c, both)",
    "ConvInteger": "p = ConvInteger(q, kernel, {0}) c = Cast<to=1>(p) sums = Mul(c, both)",
    "QGemm": "sums = com.microsoft.QGemm(q, step, {0}, matrix, unit, zero)",
    "QLinearConv": "p = QLinearConv(q, step, {0}, kernel, unit, zero, out, {0}) "
    "sums = DequantizeLinear(p, out, {0})",
    "QLinearMatMul": "p = QLinearMatMul(q, step, {0}, matrix, unit, zero, out, {0}) "
    "sums = DequantizeLinear(p, out, {0})",
    "MatMul": "a = DequantizeLinear(q, step, {0}) b = DequantizeLinear(matrix, unit, zero) c = MatMul(a, b) "
    "p = QuantizeLinear(c, out, {0}) sums = DequantizeLinear(p, out, {0})",
    "computed": "top = ReduceMax<keepdims=0>(x) r = Mul(ones, top) w = QuantizeLinear(r, unit, zero) "
    "p = MatMulInteger(q, w, {0}) c = Cast<to=1>(p) sums = Mul(c, both)",
    "no zero point": "p = MatMulInteger(q, matrix) c = Cast<to=1>(p) sums = Mul(c, both)",
}
SECOND = (
    "q2 = QuantizeLinear(picture, step, {0}) p2 = QLinearConv(q2, step, {0}, other_kernel, unit, {1}, out, {0}) "
    "s2 = DequantizeLinear(p2, out, {0}) f2 = Flatten(s2) all = Concat<axis=1>(flat, f2)"
)
NEIGHBOURS = {
    "alone": "all = Identity(flat)",
    "signed": SECOND.format("signed", "other_zero"),
    "sharing": SECOND.format("unsigned", "zero"),
}
SCORE_EACH = """
import json, sys, numpy, mcdcli
scorers = {path: mcdcli.Scorer(path, task="regression", passes=2) for path in sys.argv[1:]}
x = numpy.ones((2, 16), "float32")
print(json.dumps({path: each.sample(x).mean(0).tolist() for path, each in scorers.items()}))
"""


def write_products(path, name, activations, neighbour):
    source = "picture" if "Conv" in name else "x"
    body = f"picture = Reshape(x, grid) q = QuantizeLinear({source}, step, {activations}) "
    body += f"{PRODUCTS[name].format(activations)} flat = Flatten(sums) {NEIGHBOURS[neighbour]}"
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]> '
        f"g (float[N,16] x) => (float[N,K] y) {{ {body} y = Dropout(all, rate) }}"
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in STORED.items())
    onnx.save(model, path)
    return path


def assert_all_sum_to_16(paths, *launcher, **variables):
    """Each unit is dropped in one of the two passes, and doubled in the other."""
    command = [*launcher, sys.executable, "-c", SCORE_EACH, *map(str, paths)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert result.returncode == 0, result.stderr
    means = json.loads(result.stdout)
    assert len(means) == len(paths)
    assert [path for path, each in means.items() if not np.allclose(each, 16, atol=0.2)] == []


@on_x86
@pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind presents a processor without VNNI")
def test_onnx_products_do_not_overflow(tmp_path):
    cases = [*product(PRODUCTS, ["unsigned"], NEIGHBOURS)]
    cases += product(PRODUCTS.keys() - {"no zero point"}, ["signed"], ["sharing"])
    paths = [write_products(tmp_path / f"{'-'.join(case)}.onnx", *case) for case in cases]
    assert_all_sum_to_16(paths, "valgrind", "-q", "--tool=none", MCDCLI_CACHE_DIR=str(tmp_path / "cache"))


def statically_quantised(layers, x, *after):
    """Over the whole range of 8 bits, as without reduce_range."""
    trunk = nn.Sequential(eager.QuantStub(), *layers, eager.DeQuantStub())
    trunk.qconfig = eager.QConfig(eager.MinMaxObserver, eager.default_weight_observer)
    network = eager.prepare(nn.Sequential(trunk, nn.Flatten(), *after).eval())
    with torch.no_grad():
        network(x)
    return eager.convert(network)


class WholeRange(nn.Module):
    def __init__(self):
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack(
            torch.quantize_per_tensor(torch.ones(8, 16), 1 / 127, 0, torch.qint8), None
        )

    def forward(self, x):
        return torch.ops.quantized.linear_dynamic(x, self.packed, False)


@on_x86
def test_torchs_products_do_not_overflow(tmp_path):
    x, networks = torch.ones(2, 16), [nn.Sequential(WholeRange(), nn.Dropout(0.5)).eval()]
    for layer, shape in (
        (nn.Linear(16, 8), (16,)),
        (nn.Conv2d(16, 8, 1), (16, 1, 1)),
        (nn.ConvTranspose2d(16, 8, 1), (16, 1, 1)),
    ):
        nn.init.ones_(layer.weight)
        nn.init.zeros_(layer.bias)
        networks.append(statically_quantised([nn.Unflatten(1, shape), layer], x, nn.Dropout(0.5)))
    paths = [
        export(network, x, tmp_path, route).rename(tmp_path / f"{at}-{route}.pt")
        for (at, network), route in product(enumerate(networks), ["scripted", "traced"])
    ]
    switches = {"FBGEMM_ENABLE_INSTRUCTIONS": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert_all_sum_to_16(paths, **switches, MCDCLI_CACHE_DIR=str(tmp_path / "cache"))


@pytest.mark.parametrize("engine", ["auto", "torch"])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: intrinsic.LinearReLU(nn.Linear(6, 8), nn.ReLU()), (6,)),
        (lambda: nn.Conv1d(4, 6, 3, 2, 1, groups=2), (4, 9)),
        (lambda: intrinsic.ConvReLU2d(nn.Conv2d(4, 6, 3, (1, 2), (2, 1), 2), nn.ReLU()), (4, 6, 7)),
        (lambda: nn.ConvTranspose2d(4, 6, 3, 2, (1, 0), (0, 1)), (4, 3, 3)),
    ],
)
def test_exact_products_give_what_the_quantised_layers_mean(make, shape, engine, tmp_path, monkeypatch):
    monkeypatch.setattr("mcdcli.models.torch.quantised.products_overflow", lambda: True)
    monkeypatch.setenv("MCDCLI_CACHE_DIR", str(tmp_path / "cache"))
    layer, x = prepared(make, shape)
    with torch.no_grad():
        wanted = layer(x).flatten(1).numpy()
    path = export(statically_quantised([layer], x, nn.Dropout(0.5)), x, tmp_path, "traced")
    scorer = mcdcli.Scorer(path, task="regression", passes=2, engine=engine)
    np.testing.assert_allclose(scorer.sample(x).mean(0), wanted, atol=0.02 * np.ptp(wanted))


@pytest.mark.skipif("onednn" not in torch.backends.quantized.supported_engines, reason="needs oneDNN")
def test_a_product_that_cannot_be_made_exact_is_refused_where_it_overflows(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", "onednn")
    layers = quantized.Quantize(0.1, 0, torch.quint8), intrinsic.quantized.LinearTanh(6, 4)
    network = nn.Sequential(*layers, quantized.DeQuantize(), nn.Dropout(0.5)).eval()
    path = export(network, torch.ones(2, 6), tmp_path, "traced")
    monkeypatch.setattr("mcdcli.models.torch.quantised.products_overflow", lambda: True)
    with pytest.raises(mcdcli.McdcliError, match=r"linear_tanh can overflow.*before quantisation"):
        mcdcli.Scorer(path, task="regression")
    monkeypatch.setattr("mcdcli.models.torch.quantised.products_overflow", lambda: False)
    assert mcdcli.Scorer(path, task="regression").sample(np.ones((1, 6))).shape == (20, 1, 4)
