"""The floating-point equivalent of a quantised operator."""

from collections.abc import Collection

import torch

from mcdcli.models.torch import jit
from mcdcli.models.torch.jit import Graph, Node, Value


def float_equivalent(graph: Graph, node: Node, head: Collection[int]) -> Value:
    """Return a quantised operator's result before any ReLU and rounding. The values in `head` are floats already."""

    def real(at: int) -> Value:
        value = node.inputsAt(at)
        is_float = value.unique() in head or value.type().kind() != "TensorType"
        return value if is_float else jit.tensor_op(graph, "aten::dequantize", value)

    operator = node.kind().replace("quantized::", "aten::").removesuffix("_dynamic").removesuffix("_relu")
    if operator == "aten::hardswish":
        return graph.insert(operator, [real(0)])
    if operator in ("aten::add", "aten::mul"):
        return graph.insert(operator, [real(0), real(1)])
    packed = jit.constant(node.inputsAt(1))
    name = operator.removeprefix("aten::")
    weights, bias = getattr(torch.ops.quantized, f"{name}_unpack")(packed)
    stored = [weights.dequantize(), None if bias is None else bias.detach()]
    if name != "linear":
        axes = weights.dim() - 2  # a 1-D convolution is packed as a 2-D one
        stride, padding, extra, dilation = (
            list(sizes)[-axes:]
            for sizes in (packed.stride(), packed.padding(), packed.output_padding(), packed.dilation())
        )
        rest = [extra, packed.groups(), dilation] if packed.transpose() else [dilation, packed.groups()]
        stored += [stride, padding, *rest]
    return jit.tensor_op(graph, operator, real(0), *stored)
