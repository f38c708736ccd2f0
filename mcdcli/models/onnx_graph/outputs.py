"""What an ONNX graph's outputs hold."""

import onnx_ir as ir

from mcdcli.models.description import Output
from mcdcli.models.onnx_graph.editing import ancestors

_KEEPS_VALUES = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Cast", "CastLike"),
    *("QuantizeLinear", "DequantizeLinear", "Resize", "Upsample", "Clip", "Slice", "Gather", "Split"),
    *("ReduceMean", "ReduceMax", "GlobalAveragePool", "GlobalMaxPool", "Normalizer"),
}
_SQUASHES = {
    "Softmax": "softmax",
    "QLinearSoftmax": "softmax",
    "LogSoftmax": "log-softmax",
    "Sigmoid": "sigmoid",
    "QLinearSigmoid": "sigmoid",
    "HardSigmoid": "sigmoid",
}


def describe_outputs(graph: ir.Graph) -> tuple[list[Output], list[ir.Value], tuple[str, ...]]:
    """Each output, the tensor that holds it, and the class names that a ZipMap gives."""
    values = []
    class_names: tuple[str, ...] = ()
    for value in graph.outputs:
        node = _past_identities(value).producer()
        if node is not None and node.op_type == "ZipMap" and node.inputs[0] is not None:
            labels = node.attributes.get("classlabels_strings") or node.attributes["classlabels_int64s"]
            class_names = tuple(map(str, labels.value))
            value = node.inputs[0]
        values.append(value)
    real = [_is_real(value) for value in values]
    origins = [_past_identities(value) for value in values]
    sources = [ancestors([origin], False) - {origin} for origin, ok in zip(origins, real, strict=True) if ok]
    outputs = [
        Output(
            name=declared.name or "",
            shape=declared_shape(declared),
            real=is_real,
            squash=_squash(origin),
            feeds_another=any(origin in each for each in sources),
        )
        for declared, origin, is_real in zip(graph.outputs, origins, real, strict=True)
    ]
    return outputs, values, class_names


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
