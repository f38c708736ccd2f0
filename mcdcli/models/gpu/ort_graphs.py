"""ONNX graphs that only a GPU needs."""

import numpy as np
import onnx
import onnx_ir as ir

from mcdcli.models.onnx import editing as edit
from mcdcli.models.onnx.runtime import LOOKUP

_REPEATING = """
<ir_version: 8, opset_import: ["": 17]>
repeating (float[rows, 1, width] mask, int64[3] sizes) => (float[rows, items, width] repeated) {
    repeated = Expand(mask, sizes)
}
"""


def repeating_graph() -> bytes:
    return bytes(onnx.parser.parse_model(_REPEATING).SerializeToString())


def with_checked_lookups(serialised: bytes) -> bytes:
    """For an index beyond its table the CPU raises, and the item is referred. CUDA would look up zeros."""
    model = ir.from_proto(onnx.load_model_from_string(serialised))
    graph = model.graph
    given = edit.descendants(graph, graph.inputs, through_shapes=False)
    lookups = [node for node in graph if node.op_type == "Gather" and node.inputs[1] in given]
    # The file may hold the names that an earlier process made up, and this one counts from 0 again.
    for node in graph if lookups else ():
        node.name = f"_{node.name}" if node.name else None
        for value in node.outputs:
            if (value.name or "").startswith("mcdcli_") and not value.is_graph_output():
                value.name = f"_{value.name}"
    for node in lookups:
        table, indices = node.inputs
        axis = np.array(node.attributes.get_int("axis", 0), np.int64)
        count = edit.add_node(graph, "Gather", [edit.add_node(graph, "Shape", [table]), axis])
        wide = edit.add_node(graph, "Cast", [indices], to=ir.DataType.INT64)
        too_high = edit.add_node(graph, "Not", [edit.add_node(graph, "Less", [wide, count])])
        too_low = edit.add_node(graph, "Less", [wide, edit.add_node(graph, "Neg", [count])])
        beyond = edit.add_node(
            graph, "Cast", [edit.add_node(graph, "Or", [too_high, too_low])], to=ir.DataType.FLOAT
        )
        total = edit.add_node(graph, "ReduceSum", [beyond], keepdims=0)
        # A graph has no way to raise, but a reshape to one value too many does.
        size = edit.add_node(
            graph, "Reshape", [edit.add_node(graph, "Size", [indices]), np.ones(1, np.int64)]
        )
        size = edit.add_node(
            graph, "Add", [size, edit.add_node(graph, "Cast", [total], to=ir.DataType.INT64)]
        )
        flat = edit.add_node(graph, "Reshape", [indices, size], label=f"{LOOKUP}_{edit.name_of(node)}")
        shape = edit.add_node(graph, "Shape", [indices])
        node.replace_input_with(1, edit.add_node(graph, "Reshape", [flat, shape]))
    if not lookups:
        return serialised
    graph.sort()
    return edit.serialised(model)
