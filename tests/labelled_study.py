"""A small model with a labelled table drawn from its own answers, for any task."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FEATURES = ["a", "b", "c", "d"]


@dataclass(frozen=True)
class Study:
    model: Path
    table: Path
    x: np.ndarray  # (N, 4)
    plain: np.ndarray  # (N, K) raw outputs with dropout off, computed here
    labels: list


def save_model(path, nodes, weights, x_shape, y_shape):
    graph = helper.make_graph(
        nodes,
        "study",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", *x_shape])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", *y_shape])],
        [
            numpy_helper.from_array(
                np.float32(value) if np.isscalar(value) else value.astype(np.float32), name
            )
            for name, value in weights.items()
        ],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def make_study(folder, outputs, label_of, settings, count=400, seed=0):
    """`label_of(raw outputs (K,), random)` gives an item's label; `settings` is the model's TOML."""
    random = np.random.default_rng(seed)
    first, second = random.normal(size=(4, 24)), random.normal(0, 0.7, (24, outputs))
    second -= second.mean(axis=0)
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["linear"]),
        helper.make_node("Relu", ["linear"], ["hidden"]),
        helper.make_node("Dropout", ["hidden", "rate"], ["dropped"]),
        helper.make_node("MatMul", ["dropped", "second"], ["y"]),
    ]
    folder.mkdir(exist_ok=True)
    weights = {"first": first, "second": second, "rate": 0.2}
    model = save_model(folder / "model.onnx", nodes, weights, [4], [outputs])
    model.with_suffix(".toml").write_text(settings)
    x = random.normal(size=(count, 4)).round(4)
    plain = np.maximum(x @ first, 0) @ second
    labels = [label_of(row, random) for row in plain]
    rows = [[f"p{at}", *x[at], labels[at]] for at in range(count)]
    return Study(
        model, write_csv(folder / "items.csv", [["id", *FEATURES, "truth"], *rows]), x, plain, labels
    )


def sampled_class(logits, random):
    return int(np.argmax(logits + random.gumbel(size=len(logits))))


def binary_study(folder, count=400):
    settings = 'task = "binary"\noutput-kind = "logits"\nclasses = ["well", "ill"]\n'
    return make_study(
        folder, 1, lambda y, random: "ill" if y[0] + random.logistic() > 0 else "well", settings, count
    )


def regression_study(folder, settings="", count=400):
    return make_study(
        folder, 1, lambda y, random: y[0] + random.normal(0, 3), f'task = "regression"\n{settings}', count
    )


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def said(result):
    """Everything that a command printed, as one line."""
    return " ".join((result.stdout + " " + result.stderr).split())
