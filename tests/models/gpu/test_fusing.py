"""A product and its bias are one kernel, which spares a GPU a pass over the product."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

from mcdcli.models.gpu.program import _prepared
from mcdcli.models.onnx.runtime import open_session

RANDOM = np.random.default_rng(0)


def graphs_of(body, bias, rank):
    """Return a graph on ONNX Runtime, and on the engine."""
    sizes = ",".join([*"ABC"[: rank - 1], "4"])
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[{sizes}] x) => (float[] y) {{ {body} }}'
    )
    stored = {"w": RANDOM.normal(size=(4, 3)), "b": bias}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(each.astype(np.float32), name) for name, each in stored.items()
    )
    return open_session(model.SerializeToString(), optimise=False), _prepared(ir.from_proto(model), "cpu")


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("body", "bias", "is_fused"),
    [
        ("y = Add(p, b)", (3,), True),
        ("y = Add(b, p)", (3,), True),
        ("y = Add(p, b)", (1,), False),
        ("y = Add(p, b)", (2, 1, 1, 1, 3), False),
        ("y = Add(p, p)", (3,), False),
        ("s = Add(p, b)\n y = Mul(s, p)", (3,), False),
    ],
)
def test_a_layer_over_tokens_is_one_step(body, bias, is_fused, rank):
    session, graph = graphs_of(f"p = MatMul(x, w)\n {body}", RANDOM.normal(size=bias), rank)
    assert ([step.op for step in graph._steps] == ["Gemm", "Identity"]) == is_fused
    x = RANDOM.normal(size=(2, 5, 3, 4)[-rank:]).astype(np.float32)
    found, expected = graph.run({"x": torch.tensor(x)})[0]["y"], session.run(None, {"x": x})[0]
    np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(("bias", "dtype"), [(1e-6, torch.float16), (1e6, torch.float32)])
def test_only_too_large_a_bias_keeps_its_layer_in_float32(bias, dtype):
    _, graph = graphs_of("t = Tanh(x)\n p = MatMul(t, w)\n y = Add(p, b)", np.full(3, bias), 3)
    assert graph.run({"x": torch.ones(2, 5, 4)}, half=True)[0]["y"].dtype == dtype
