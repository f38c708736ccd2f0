"""Make a small head take C passes in one call, as a batch of C·B rows.

At each site the rows are viewed as (C or 1, B, ...) and meet masks (C, 1, ...). Where a narrow linear layer
follows, the mask multiplies its weights instead, so that the C·B masked rows are never written.
The caller checks the result against the head that takes one pass.
"""

import numpy as np
import onnx_ir as ir

from mcdcli.models.calls import CALL_VALUES, cache_sized_batch
from mcdcli.models.description import MaskPlace, Plan
from mcdcli.models.onnx import editing as edit
from mcdcli.models.onnx.runtime import ITEMS, MASK
from mcdcli.types import Array


def can_stack(plan: Plan) -> bool:
    return (
        bool(plan.sites)
        and plan.widest_in_head * 8 <= CALL_VALUES
        and not any(site.shifts for site in plan.sites)
        and not any(any(each.tensor_growth) for each in plan.places)
        and all(
            each.shape[0] == 1 and (each.axis == 0 or plan.least == plan.most == 1) for each in plan.places
        )
    )


def stack_passes(head: ir.Model, plan: Plan) -> ir.Model:
    model = head.clone()
    graph = model.graph
    masks = [value for value in graph.inputs if (value.name or "").startswith(MASK)]
    items = edit.add_input(graph, ITEMS, np.int64, [1])
    for mask, place in zip(masks, plan.places, strict=True):
        mask.shape = ir.Shape(["passes", *place.shape])
        ((product, index),) = mask.uses()
        if product.op_type == "Cast":
            mask = product.outputs[0]
            ((product, index),) = mask.uses()
        view = edit.add_node(graph, "Concat", [_sizes(-1), items, _sizes(*place.tensor[1:])], axis=0)
        data = product.inputs[1 - index]
        assert data is not None
        rows = edit.add_node(graph, "Reshape", [data, view])
        if not _fold(graph, product.outputs[0], data if data.is_graph_input() else rows, mask, place, plan):
            masked = edit.add_node(graph, "Mul", [rows, mask])
            edit.redirect(
                product.outputs[0], edit.add_node(graph, "Reshape", [masked, _sizes(-1, *place.tensor[1:])])
            )
    edit.prune(graph, edit.named_outputs(graph, [each.name for each in head.graph.outputs]))
    return model


def _sizes(*sizes: int) -> Array:
    return np.array(sizes, np.int64)


def _fold(
    graph: ir.Graph, masked: ir.Value, rows: ir.Value, mask: ir.Value, place: MaskPlace, plan: Plan
) -> bool:
    uses = list(masked.uses())
    if len(uses) != 1 or uses[0].idx != 0 or len(place.tensor) != 2 or place.shape != place.tensor:
        return False
    layer = uses[0].node
    weights = edit.constant(layer.inputs[1]) if layer.op_type in ("Gemm", "MatMul") else None
    plain = layer.attributes.get_float("alpha", 1.0) == layer.attributes.get_float("beta", 1.0) == 1
    if weights is None or weights.ndim != 2 or not plain or layer.attributes.get_int("transA"):
        return False
    weights = np.ascontiguousarray(weights.T if layer.attributes.get_int("transB") else weights)
    width, count = weights.shape
    if count > min(cache_sized_batch(plan) // 2, 32) or plan.most == 1:
        return False
    if rows.is_graph_input():  # the same for all passes, so one wide product serves them all
        columns = edit.add_node(graph, "Transpose", [mask], perm=[2, 0, 1])
        wide = edit.add_node(
            graph, "Reshape", [edit.add_node(graph, "Mul", [columns, weights[:, None]]), _sizes(width, -1)]
        )
        by_item = edit.add_node(
            graph, "Reshape", [edit.add_node(graph, "MatMul", [rows, wide]), _sizes(0, -1, count)]
        )
        product = edit.add_node(graph, "Transpose", [by_item], perm=[1, 0, 2])
    else:
        column = edit.add_node(graph, "Reshape", [mask, _sizes(-1, width, 1)])
        product = edit.add_node(graph, "MatMul", [rows, edit.add_node(graph, "Mul", [column, weights])])
    result = edit.add_node(graph, "Reshape", [product, _sizes(-1, count)])
    if (bias := edit.input_at(layer, 2)) is not None:
        result = edit.add_node(graph, "Add", [result, bias])
    edit.redirect(layer.outputs[0], result)
    return True
