"""What a flat graph's outputs hold."""

import torch

from mcdcli.models.choices import Lineage, related
from mcdcli.models.description import UNCLEAR, Output
from mcdcli.models.naming import arithmetic, by_place, table_labels
from mcdcli.models.torch import jit
from mcdcli.models.torch.flat import FlatModel
from mcdcli.models.torch.jit import Node, Value
from mcdcli.models.torch.layers import is_weight_layer

KEEPS_ALL_VALUES = {
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "contiguous"),
    *("to", "type_as", "clone", "detach", "alias"),
}
_KEEPS_VALUES = {
    *KEEPS_ALL_VALUES,
    *("slice", "select", "clamp", "mean", "amax", "dequantize"),
    *("__interpolate", "upsample_bilinear2d", "upsample_nearest2d"),
}
SQUASHES = {
    "softmax": "softmax",
    "log_softmax": "log-softmax",
    "sigmoid": "sigmoid",
    "hardsigmoid": "sigmoid",
    "special_expit": "sigmoid",
    "log_sigmoid": "log-sigmoid",
}
_LOOKUPS = {"aten::index", "aten::index_select", "aten::take", "aten::gather", "aten::__getitem__"}
_COPIES = ("lift_fresh_copy", "detach", "clone", "alias")
_WHOLE = {"argmax", "argmin", "argsort", "gt", "ge", "lt", "le", "eq", "ne", "sign"}


def describe_outputs(flat: FlatModel) -> list[Output]:
    values, flow = list(flat.graph.outputs()), jit.Flow(flat.graph)
    tails = jit.Flow(
        flat.graph, stops_at=lambda node: is_weight_layer(node) and _squash(node.inputsAt(0)) != "softmax"
    )
    squashing = {
        value.unique()
        for node in jit.nodes(flat.graph)
        for value in node.outputs()
        if operator_of(value) in (*SQUASHES, "exp")
    }
    outputs, lineages = [], []
    for name, value in zip(flat.output_names, values, strict=True):
        tail = tails.ancestors([value])
        squash = _squash(value) or (UNCLEAR if tail & squashing else None)
        outputs.append(Output(name, None, not _is_label(value), squash, _order(value)))
        squashed = value.node().inputsAt(0).unique() if operator_of(value) in SQUASHES else None
        lineages.append(Lineage(value.unique(), flow.ancestors([value]), tail, squashed))
    return related(outputs, lineages)


def _order(value: Value) -> str | None:
    operator, node = operator_of(value), value.node()
    if operator in (*KEEPS_ALL_VALUES, *SQUASHES, "exp"):
        return _order(node.inputsAt(0))
    if operator == "sort" or (operator == "topk" and jit.number(node.inputsAt(1)) != 1):
        return "sorted"
    takes_one = operator in ("topk", "max", "amax")
    return "largest" if takes_one and operator_of(node.inputsAt(0)).endswith("softmax") else None


def whole_arithmetic(value: Value) -> tuple[Value, int, int] | None:
    """An operand, and the whole factor and addend by which `value` is made of it."""
    operator, operands = operator_of(value), list(value.node().inputs())
    if operator not in ("add", "sub", "rsub", "mul") or any(jit.number(each) != 1 for each in operands[2:]):
        return None
    if operator == "rsub":
        operator, operands = "sub", operands[1::-1]
    for at in (1, 0):
        if step := arithmetic(operator, jit.number(operands[at]), number_first=at == 0):
            return operands[1 - at], *step
    return None


def label_table(node: Node) -> dict[str, str]:
    """The stored whole numbers or words that a node picks from, by what picks each."""
    if node.kind() == "aten::where" and node.inputsSize() == 3:
        return by_place(_labels([jit.number(origin_of(node.inputsAt(at), *_COPIES)) for at in (2, 1)]))
    if node.kind() not in _LOOKUPS:
        return {}
    table = stored(node.inputsAt(0))
    if isinstance(table, dict):
        return dict(zip(map(str, table), _labels(list(table.values())), strict=False))
    return by_place(_labels(table))


def stored(value: Value) -> object:
    return jit.constant(origin_of(value, *_COPIES))


def stored_labels(value: Value) -> tuple[str, ...]:
    table = stored(value)
    return () if isinstance(table, torch.Tensor) and table.is_floating_point() else _labels(table)


def _labels(table: object) -> tuple[str, ...]:
    table = table.tolist() if isinstance(table, torch.Tensor) and table.dim() == 1 else table
    if isinstance(table, list) and all(isinstance(each, int | float | str) for each in table):
        return table_labels(table)
    return ()


def origin_of(value: Value, *steps: str) -> Value:
    while operator_of(value) in steps and value.node().inputsSize():
        value = value.node().inputsAt(0)
    return value


def operator_of(value: Value) -> str:
    name: str = value.node().kind().partition("::")[2]
    return name if name.startswith("__") else name.strip("_")


def _is_label(value: Value, rounded: bool = True) -> bool:
    operator = operator_of(value)
    if operator in (*_KEEPS_VALUES, "remainder", "fmod") and operator != "mean":
        return _is_label(value.node().inputsAt(0), rounded)
    if label_table(value.node()) or stored_labels(value):
        return True
    if (step := whole_arithmetic(value)) is not None:  # a regressor may round, and then change its unit
        return _is_label(step[0], rounded=False)
    if operator == "round":
        return rounded
    return operator in _WHOLE or (operator in ("max", "topk", "sort") and value.offset() == 1)


def _squash(value: Value) -> str | None:
    operator, node = operator_of(value), value.node()
    if operator in _KEEPS_VALUES:
        return _squash(node.inputsAt(0))
    if operator == "If":
        found = {_squash(list(block.outputs())[value.offset()]) for block in node.blocks()}
        return found.pop() if len(found) == 1 else None
    if operator == "log" and (inner := _squash(node.inputsAt(0))) in ("softmax", "sigmoid"):
        return f"log-{inner}"
    if operator == "exp" and (inner := _squash(node.inputsAt(0))) in ("log-softmax", "log-sigmoid"):
        return inner.removeprefix("log-")
    if operator in ("cat", "stack") and {_squash(part) for part in node.inputsAt(0).node().inputs()} == {
        "sigmoid"
    }:
        return "sigmoid"
    return SQUASHES.get(operator)
