"""ONNX's operators, written in torch.

Each is a function that takes a node's inputs by position and its attributes by name. So one parameter serves
where a later opset turned an attribute into an input. None reads a tensor's values, which would wait for the GPU.
"""

from mcdcli.models.gpu.operators import (
    elementwise,
    layers,
    lookups,
    recurrent,
    reductions,
    resizing,
    shapes,
    tables,
    windows,
)
from mcdcli.models.gpu.operators.operator import Operator

OPERATORS: dict[str, Operator] = {
    name: operator
    for module in (elementwise, layers, lookups, recurrent, reductions, resizing, shapes, tables, windows)
    for name, operator in module.OPERATORS.items()
}
