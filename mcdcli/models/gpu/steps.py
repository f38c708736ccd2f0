"""Read an ONNX graph into constants, and a list of steps that each call one operator."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from mcdcli.models.gpu.operators import OPERATORS
from mcdcli.models.gpu.operators.operator import TYPES, Operator, require
from mcdcli.models.onnx import editing as edit
from mcdcli.types import Array

# Attributes of recurrent layers that ours do not follow.
_UNFOLLOWED = {"clip", "activation_alpha", "activation_beta"}


@dataclass
class Step:
    op: str
    operator: Operator
    attributes: dict[str, Any]
    inputs: list[str]  # an empty name stands for one that is left out
    outputs: list[str]
    branches: tuple["Branch", ...] = ()  # of an If: for a false condition, and for a true one
    spent: list[str] = field(default_factory=list)  # the values that no later step reads
    is_single: bool = False  # even under --precision float16; see precision.py

    @property
    def run(self) -> Callable[..., Any]:
        return partial(self.operator.run, **self.attributes)


@dataclass(frozen=True)
class Branch:
    steps: list[Step]
    outputs: list[str]


def refuse_unknown(*parts: ir.Model) -> None:
    """Name all of a model's operators that the engine lacks, or an input that it cannot take."""
    known = {*OPERATORS, "Constant", "If"}
    names = (_op_of(node) for part in parts for node in part.graph.all_nodes())
    lacking = dict.fromkeys(name for name in names if name not in known)
    require(not lacking, f"the operator{'s' * (len(lacking) > 1)} {', '.join(lacking)}")
    for value in (each for part in parts for each in part.graph.inputs):
        is_tensor = isinstance(value.type, ir.TensorType)
        require(is_tensor and value.dtype in TYPES, f"an input of the type {value.type}")


def read_steps(model: ir.Model) -> tuple[list[Step], dict[str, Array]]:
    """Return a model's steps, and its constants by name."""
    constants: dict[str, Array] = {}
    steps = _steps_of(model.graph, model.opset_imports.get("", 0), constants)
    later = set(_names(model.graph.outputs))
    for step in reversed(steps):
        step.spent = list(_read_by(step) - later)
        later.update(step.spent)
    return steps, constants


def _op_of(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def _names(values: Any) -> list[str]:
    return [value.name or "" if value is not None else "" for value in values]


def _read_by(step: Step) -> set[str]:
    inner = (name for branch in step.branches for each in branch.steps for name in _read_by(each))
    return {*step.inputs, *inner, *(name for branch in step.branches for name in branch.outputs)} - {""}


def _steps_of(graph: ir.Graph, opset: int, constants: dict[str, Array]) -> list[Step]:
    stored = [node.outputs[0] for node in graph if node.op_type == "Constant"]
    for value in (*graph.initializers.values(), *stored):
        array = edit.constant(value)
        assert array is not None and value.name
        require(ir.DataType.from_numpy(array.dtype) in TYPES, f"tensors of the type {array.dtype}")
        constants[value.name] = np.array(array)  # torch wants a writable one
    return [_step_of(node, opset, constants) for node in graph if node.op_type != "Constant"]


def _step_of(node: ir.Node, opset: int, constants: dict[str, Array]) -> Step:
    op, inputs, outputs = _op_of(node), _names(node.inputs), _names(node.outputs)
    if op == "If":
        bodies = (_named_apart(node, side) for side in ("else_branch", "then_branch"))
        branches = tuple(Branch(_steps_of(body, opset, constants), _names(body.outputs)) for body in bodies)
        return Step(op, OPERATORS["Identity"], {}, inputs, outputs, branches)
    attributes = {name: _plain(each) for name, each in node.attributes.items()}
    unfollowed = attributes.keys() & _UNFOLLOWED
    require(not unfollowed, f"{op} with {', '.join(sorted(unfollowed))}")
    if op not in ("LSTM", "GRU", "RNN", "LayerNormalization", "Split", "TopK"):
        used = (value.uses() or value.is_graph_output() for value in node.outputs[1:])
        require(not any(used), f"the further outputs of {op}")
    if op in ("Softmax", "LogSoftmax") and opset < 13:
        attributes = {"axis": 1, **attributes, "flattens": True}
    elif op == "Resize" and opset < 11:
        op = "Upsample"
    elif op == "AveragePool":
        attributes["whole_windows"] = opset < 19
    elif op == "MaxPool":
        attributes["after_relu"] = [each.op_type for each in node.predecessors()] == ["Relu"]
    elif op == "Split":
        attributes |= {"num_outputs": len(outputs), "evenly": opset < 18}
    for name in OPERATORS[op].stored:
        require(name in attributes, f"{op} without {name}")
        inputs.append(f"{outputs[0]}/{name}")
        constants[inputs[-1]] = np.array(attributes.pop(name), np.float32)
    return Step(op, OPERATORS[op], attributes, inputs, outputs)


def _named_apart(node: ir.Node, side: str) -> ir.Graph:
    """Return a branch, with names of its own. ONNX lets two branches use one name, and ours are all in one table."""
    body = node.attributes[side].as_graph()
    for value in [*body.initializers.values(), *(each for inner in body for each in inner.outputs)]:
        if value.name:
            value.name = f"{node.outputs[0].name}/{side}/{value.name}"
    return body


def _plain(attribute: ir.Attr) -> Any:
    if attribute.type == ir.AttributeType.TENSOR:
        return attribute.as_tensor().numpy()
    return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value
