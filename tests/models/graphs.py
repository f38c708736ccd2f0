"""Small ONNX files, written in ONNX's text syntax around two fixed linear layers."""

import numpy as np
import onnx
from onnx import numpy_helper

from mcdcli.sampling.masks import MaskKey, draw_masks

_generator = np.random.default_rng(0)
W1, W2 = _generator.normal(size=(4, 8)).astype(np.float32), _generator.normal(size=(8, 3)).astype(np.float32)
X = _generator.normal(size=(5, 4)).astype(np.float32)
HIDDEN = "a = MatMul(x, w1)\n h = Tanh(a)\n"
DROPOUT = "p = Constant<value=float {0.25}>()\n d = Dropout(h, p)\n"
OUT = "y = MatMul(d, w2)\n"


def build(
    body=HIDDEN + DROPOUT + OUT,
    signature="(float[N,4] x) => (float[N,3] y)",
    opset=17,
    dtype=np.float32,
    extra="",
):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "ai.onnx.ml": 2, "local": 1]>'
    model = onnx.parser.parse_model(f"{header}\ng {signature} {{\n{body}\n}}\n{extra}")
    for name, weights in (("w1", W1), ("w2", W2)):
        model.graph.initializer.append(numpy_helper.from_array(weights.astype(dtype), name))
    return model


def write(folder, *arguments, name="model.onnx", **options):
    onnx.save(build(*arguments, **options), folder / name)
    return folder / name


def kept(units=8, rate=0.25, passes=20, site=0, member=0):
    """(T, 1, units)"""
    return np.stack(list(draw_masks(MaskKey(0, passes, member, site, units, rate))))[:, None]


def expected(x=X, rate=0.25, **key):
    """(T, B, 3) raw outputs of the default graph."""
    return (np.tanh(x @ W1) * kept(rate=rate, **key) / (1 - rate)) @ W2


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
