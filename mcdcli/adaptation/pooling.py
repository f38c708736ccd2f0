"""Pools a network's stages inside its ONNX graph, on the grids that `models/stages.py` defines."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mcdcli.inputs.text.roles import IDS, MASK, token_roles
from mcdcli.models.calls import filled
from mcdcli.models.description import Description, Plan
from mcdcli.models.onnx.editing import add_node, prune, serialised
from mcdcli.models.onnx.runtime import feeds, open_session
from mcdcli.models.onnx.view import OnnxView
from mcdcli.models.probing import OTHER_LENGTHS, TRIAL_LENGTH, trial_of
from mcdcli.models.stages import grid_side, in_runs, stage_layers, stage_layout
from mcdcli.settings import Settings
from mcdcli.types import Array, Shape

MOST_WIDTH = 2048  # of one stage. The last ones are worth keeping whole.


def reshaped(graph: ir.Graph, value: ir.Value, shape: Sequence[int]) -> ir.Value:
    """Give each item of a batch this shape, in float32."""
    as_float = add_node(graph, "Cast", [value], to=ir.DataType.FLOAT)
    return add_node(graph, "Reshape", [as_float, np.array([-1, *shape], np.int64)])


def pooled_stages(
    model: ir.Model, plan: Plan, description: Description, settings: Settings
) -> list[tuple[ir.Value, int]]:
    """Pool the stages that a second opinion reads, and the inputs of the last layers. Return each, and its width."""
    graph, view = model.graph, OnnxView(model)
    layers, found = view.find_layers(view.ancestors(view.outputs))
    values = [each.data.native for each in found] or [graph.outputs[0]]  # a forest has only its own input
    shapes = _item_shapes(model, values, plan, description)
    usable = [each is not None for each in shapes]
    chosen = stage_layers(layers, usable)
    if len(layers) > 1 and layers[-2].kind == "linear":  # the last hidden layer may be narrow
        chosen.append(len(layers) - 2)
    chosen.append(len(values) - 1)

    x, roles = trial_of(plan, description), token_roles(description.inputs) if settings.text_column else {}
    tokens = next((x.named[name].shape[1] for name, role in roles.items() if role == IDS), None)
    mask = next((each for each in graph.inputs if roles.get(each.name or "") == MASK), None)
    stages = []
    for value, known in {values[at]: shapes[at] for at in sorted(chosen)}.items():
        if known is None:
            continue
        shape, steps = known
        if steps is None and len(shape) == 2 and tokens in shape:  # texts that are padded to one length
            steps = shape.index(tokens)
        if steps is None:
            stages.append(_pooled(graph, value, shape))
        else:
            own_mask = mask if shape[steps] == tokens else None
            stages.append(_pooled_over_steps(graph, value, steps + 1, shape[1 - steps], own_mask))
    return stages


def _item_shapes(
    model: ir.Model, values: Sequence[ir.Value], plan: Plan, description: Description
) -> list[tuple[Shape, int | None] | None]:
    """Return each value's shape for one item, and any axis that grows with a text. None if it cannot be pooled."""
    graph, outputs = model.graph, list(model.graph.outputs)
    graph.outputs.extend(add_node(graph, "Identity", [each]) for each in values)
    session = open_session(serialised(model), optimise=False)
    prune(graph, outputs)

    def tried(count: int, length: int) -> list[Array]:
        x = filled(trial_of(plan, description, length)[:1], count)
        return list(session.run(None, feeds(session, x))[len(outputs) :])

    fewer, more = plan.least, plan.least if plan.most else plan.least + 1
    found: list[tuple[Shape, int | None] | None] = []
    for one, other in zip(tried(fewer, TRIAL_LENGTH), tried(more, OTHER_LENGTHS[-1]), strict=True):
        is_batched = one.ndim == other.ndim and (one.shape[:1], other.shape[:1]) == ((fewer,), (more,))
        growing = np.flatnonzero(np.not_equal(one.shape, other.shape)[1:]).tolist() if is_batched else []
        if not is_batched or one.dtype == object or (growing and (one.ndim, len(growing)) != (3, 1)):
            found.append(None)
        else:
            found.append((one.shape[1:], growing[0] if growing else None))
    return found


def _pooled(graph: ir.Graph, value: ir.Value, item: Shape) -> tuple[ir.Value, int]:
    """Pool a stage of fixed shape to (B, D). Return it, and D."""
    shape, channels_last = stage_layout(item)
    value, space = reshaped(graph, value, shape), len(shape) - 1
    if channels_last:
        value = add_node(graph, "Transpose", [value], perm=[0, space + 1, *range(1, space + 1)])
        shape = (shape[-1], *shape[:-1])
    cells, width = grid_side(shape[0], space), shape[0]
    if cells == 1:
        value = add_node(graph, "GlobalAveragePool", [value])
    elif space:
        for size in reversed(shape[1:]):  # each turn averages the last axis, and moves it forward
            value = add_node(
                graph, "MatMul", [value, _averages(size, cells)], label=f"adapted.pool{len(graph)}"
            )
            value = add_node(graph, "Transpose", [value], perm=[0, 1, space + 1, *range(2, space + 1)])
            width *= min(size, cells)
    return _narrowed(graph, value, width)


def _pooled_over_steps(
    graph: ir.Graph, value: ir.Value, axis: int, width: int, mask: ir.Value | None
) -> tuple[ir.Value, int]:
    """Average (B, steps, D) or (B, D, steps) over the tokens. A `mask` (B, steps) keeps padding out."""
    value = add_node(graph, "Cast", [value], to=ir.DataType.FLOAT)
    if axis == 1:
        value = add_node(graph, "Transpose", [value], perm=[0, 2, 1])
    if mask is None:
        return _narrowed(graph, add_node(graph, "GlobalAveragePool", [value]), width)
    weights = add_node(graph, "Cast", [mask], to=ir.DataType.FLOAT)
    weights = add_node(graph, "Reshape", [weights, np.array([0, 1, -1], np.int64)])
    parts = (add_node(graph, "Mul", [value, weights]), weights)
    means = [add_node(graph, "GlobalAveragePool", [each]) for each in parts]
    return _narrowed(graph, add_node(graph, "Div", means), width)


def _averages(size: int, cells: int) -> Array:
    """Return the matrix (size, at most `cells`) that averages runs of neighbours."""
    return in_runs(np.eye(size, dtype=np.float32), cells)


def _narrowed(graph: ir.Graph, value: ir.Value, width: int) -> tuple[ir.Value, int]:
    run = math.ceil(width / MOST_WIDTH)
    if run > 1:
        value = reshaped(graph, value, (1, width))
        value = add_node(graph, "AveragePool", [value], kernel_shape=[run], strides=[run])
    return reshaped(graph, value, (width // run,)), width // run
