"""Which of a trunk's layers and tensors become integers."""

from dataclasses import dataclass

import onnx_ir as ir

from mcdcli.models.int8.products import Product, product_of
from mcdcli.models.onnx.editing import ancestors, constant, input_at

# ONNX Runtime has integer kernels for these, so what lies between two convolutions need not become floats.
_BETWEEN = {"Add", "Mul", "Concat", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool"}


@dataclass(frozen=True)
class Scheme:
    products: dict[ir.Node, Product]
    # For each tensor that is held in integers, the node that computes it. An activation that only clips is
    # passed over, since the ends of the grid do its work.
    held: dict[ir.Value, ir.Node]


def scheme_of(graph: ir.Graph) -> Scheme:
    """A linear layer gives floats: what follows one, such as attention, seldom has an integer kernel."""
    products = {node: product for node in graph if (product := product_of(node))}
    before_a_layer = ancestors(filter(None, (node.inputs[0] for node in products)), through_shapes=False)
    held: dict[ir.Value, ir.Node] = {}
    for node in graph:
        result = node.outputs[0]
        follows = result in before_a_layer and all(value in held for value in node.inputs) and not node.domain
        if (node in products and node.op_type == "Conv") or (follows and node.op_type in _BETWEEN):
            held[_clipped(result)] = node
        elif node.op_type == "MaxPool" and node.inputs[0] in held and len(node.outputs) == 1:
            held[result] = node
    return Scheme(products, held)


def _clipped(value: ir.Value) -> ir.Value:
    """What a ReLU or a ReLU6 makes of a value, if nothing else reads it."""
    if len(readers := value.consumers()) != 1 or value.is_graph_output():
        return value
    node = readers[0]
    floor = constant(input_at(node, 1)) if node.op_type == "Clip" else None
    is_floored = floor is not None and floor == 0 and constant(input_at(node, 2)) is not None
    return node.outputs[0] if node.op_type == "Relu" or is_floored else value
