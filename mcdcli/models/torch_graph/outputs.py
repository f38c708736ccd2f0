"""What a flat graph's outputs hold."""

from mcdcli.models.description import Output
from mcdcli.models.torch_graph import jit
from mcdcli.models.torch_graph.flat import FlatModel
from mcdcli.models.torch_graph.jit import Value

_KEEPS_VALUES = {
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "contiguous"),
    *("to", "type_as", "clone", "detach", "alias", "slice", "select", "clamp", "mean", "dequantize"),
    *("__interpolate", "upsample_bilinear2d", "upsample_nearest2d"),
}
_SQUASHES = {
    "softmax": "softmax",
    "log_softmax": "log-softmax",
    "sigmoid": "sigmoid",
    "hardsigmoid": "sigmoid",
    "special_expit": "sigmoid",
    "log_sigmoid": "log-sigmoid",
}
_WHOLE = {"argmax", "argmin", "argsort", "gt", "ge", "lt", "le", "eq", "ne", "round"}


def describe_outputs(flat: FlatModel) -> list[Output]:
    values, flow = list(flat.graph.outputs()), jit.Flow(flat.graph)
    real = [not _is_label(value) for value in values]
    sources = [
        flow.ancestors([value]) - {value.unique()} for value, ok in zip(values, real, strict=True) if ok
    ]
    return [
        Output(name, None, ok, _squash(value), any(value.unique() in each for each in sources))
        for name, value, ok in zip(flat.output_names, values, real, strict=True)
    ]


def _operator(value: Value) -> str:
    name: str = value.node().kind().partition("::")[2]
    return name if name.startswith("__") else name.strip("_")


def _is_label(value: Value) -> bool:
    operator = _operator(value)
    if operator in _KEEPS_VALUES and operator != "mean":
        return _is_label(value.node().inputsAt(0))
    return operator in _WHOLE or (operator in ("max", "topk", "sort") and value.offset() == 1)


def _squash(value: Value) -> str | None:
    operator, node = _operator(value), value.node()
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
    return _SQUASHES.get(operator)
