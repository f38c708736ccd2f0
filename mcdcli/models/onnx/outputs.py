"""What an ONNX graph's outputs hold."""

import onnx_ir as ir

from mcdcli.models.choices import Lineage, related
from mcdcli.models.description import UNCLEAR, Output
from mcdcli.models.onnx.editing import SHAPE_ONLY, ancestors, constant, input_at, inputs_of
from mcdcli.models.onnx.layers import is_weight_layer

_KEEPS_ALL_VALUES = {
    "Identity",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Cast",
    "CastLike",
}
_KEEPS_VALUES = {
    *_KEEPS_ALL_VALUES,
    *("QuantizeLinear", "DequantizeLinear", "Resize", "Upsample", "Clip", "Slice", "Gather", "Split"),
    *("ReduceMean", "ReduceMax", "GlobalAveragePool", "GlobalMaxPool"),
}
_SQUASHES = {
    "Softmax": "softmax",
    "QLinearSoftmax": "softmax",
    "LogSoftmax": "log-softmax",
    "Sigmoid": "sigmoid",
    "QLinearSigmoid": "sigmoid",
    "HardSigmoid": "sigmoid",
}


def describe_outputs(graph: ir.Graph) -> tuple[list[Output], list[ir.Value]]:
    """Each output, and the tensor that holds it."""
    values = []
    for value in graph.outputs:
        node = _past_identities(value).producer()
        if node is not None and node.op_type == "ZipMap" and node.inputs[0] is not None:
            value = node.inputs[0]
        values.append(value)
    origins = [_past_identities(value) for value in values]
    outputs = [
        Output(
            declared.name or "",
            declared_shape(declared),
            _is_real(value),
            _squash(origin) or _doubt(origin),
            _order(origin),
        )
        for declared, value, origin in zip(graph.outputs, values, origins, strict=True)
    ]
    return related(outputs, list(map(_lineage, origins))), values


def _lineage(value: ir.Value) -> Lineage:
    node = value.producer()
    squashed = node.inputs[0] if node is not None and node.op_type in _SQUASHES else None
    return Lineage(value, ancestors([value], False), _tail(value), squashed and _past_identities(squashed))


def _tail(value: ir.Value) -> set[ir.Value]:
    """A value and its ancestors since the last weight layers. Summing probabilities by a matrix is no layer."""
    found, waiting = set(), [value]
    while waiting:
        if (each := waiting.pop()) not in found:
            found.add(each)
            node = each.producer()
            is_layer = node is not None and is_weight_layer(node) and _squash(node.inputs[0]) != "softmax"
            if node is not None and node.op_type not in SHAPE_ONLY and not is_layer:
                waiting += inputs_of(node)
    return found


def _doubt(value: ir.Value) -> str | None:
    operators = {node.op_type for each in _tail(value) if (node := each.producer()) is not None}
    return UNCLEAR if operators & {*_SQUASHES, "Exp"} else None


def _order(value: ir.Value | None) -> str | None:
    node = value.producer() if value is not None else None
    if node is None or not node.inputs or node.inputs[0] is None:
        return None
    if node.op_type in (*_KEEPS_ALL_VALUES, *_SQUASHES, "Exp"):
        return _order(node.inputs[0])
    if node.op_type == "TopK" and ((count := constant(input_at(node, 1))) is None or count.item() != 1):
        return "sorted"
    source = _past_identities(node.inputs[0]).producer()
    of_softmax = source is not None and source.op_type in ("Softmax", "LogSoftmax")
    return "largest" if of_softmax and node.op_type in ("TopK", "ReduceMax") else None


def declared_shape(value: ir.Value) -> tuple[int | None, ...] | None:
    """Exporters write a free size as a name, 0 or -1."""
    if value.shape is None:
        return None
    return tuple(size if isinstance(size, int) and size > 0 else None for size in value.shape)


def _is_real(value: ir.Value) -> bool:
    return value.type is None or (
        isinstance(value.type, ir.TensorType) and value.type.dtype.is_floating_point()
    )


def _past_identities(value: ir.Value) -> ir.Value:
    node = value.producer()
    if node is not None and node.op_type == "Identity" and node.inputs[0] is not None:
        return _past_identities(node.inputs[0])
    return value


def _squash(value: ir.Value | None) -> str | None:
    node = value.producer() if value is not None else None
    if node is None:
        return None
    if node.op_type in _KEEPS_VALUES:
        return _squash(node.inputs[0])
    if node.op_type == "Log" and (inner := _squash(node.inputs[0])) in ("softmax", "sigmoid"):
        return f"log-{inner}"
    if node.op_type == "Exp" and (inner := _squash(node.inputs[0])) in ("log-softmax", "log-sigmoid"):
        return inner.removeprefix("log-")
    if node.op_type == "Concat" and {_squash(part) for part in node.inputs} == {"sigmoid"}:
        return "sigmoid"
    if node.op_type == "LinearClassifier" and node.attributes.get_string("post_transform") == "SOFTMAX":
        return "softmax"
    return _SQUASHES.get(node.op_type)
