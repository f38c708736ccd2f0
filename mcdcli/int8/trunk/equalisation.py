"""Even out the channels of the tensors between convolutions, without changing what the trunk computes.

All channels of a tensor share one grid, so a weak one would get only a few of its levels. Each is divided by a
factor in the layers that make it, and multiplied by it in those that read it.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mcdcli.int8.trunk.program import plain_session
from mcdcli.int8.trunk.scheme import Scheme
from mcdcli.models.onnx import editing as edit
from mcdcli.models.onnx.runtime import feeds
from mcdcli.types import Array, Tensors

_KEEP_FACTORS = {"Add", "MaxPool", "AveragePool", "GlobalAveragePool", "LeakyRelu"}
_WEAKEST = 0.01  # of the strongest channel; other items may activate one that these did not
_POWER = 0.5  # half of the way: the rest is room for items unlike these


def equalise(model: ir.Model, scheme: Scheme, items: Sequence[Tensors]) -> None:
    """Rescale the model's channels in place. The scheme is stale afterwards."""
    if not scheme.held:
        return
    peaks, factors = _peaks(model, list(scheme.held), items), dict[ir.Value, Array]()
    for group in _tied(scheme):
        if len({peaks[value].shape for value in group}) == 1 and all(
            _is_free(each, scheme) for each in group
        ):
            shares = np.max([peaks[value] / (peaks[value].max() or 1) for value in group], axis=0)
            factors |= dict.fromkeys(group, np.maximum(shares, _WEAKEST) ** _POWER)
    _rescale_layers(scheme, factors)
    graph, inside = model.graph, {*scheme.held.values()}
    for value, factor in factors.items():
        outside = [use for use in value.uses() if use.node not in inside]
        restored = edit.add_node(graph, "Mul", [value, factor])
        for node, at in outside:
            node.replace_input_with(at, restored)
    edit.prune(graph, list(graph.outputs))


def _peaks(model: ir.Model, values: list[ir.Value], items: Sequence[Tensors]) -> dict[ir.Value, Array]:
    """Return, for each value, the largest magnitude in each channel (C, 1, ...)."""
    probe = model.clone()
    known = edit.values_by_name(probe.graph)
    edit.prune(probe.graph, [edit.add_node(probe.graph, "Abs", [known[value.name]]) for value in values])
    session, peaks = plain_session(edit.serialised(probe)), dict[ir.Value, Array]()
    for x in items:
        for value, sizes in zip(values, session.run(None, feeds(session, x)), strict=True):
            peak = sizes.max(axis=(0, *range(2, sizes.ndim)), keepdims=True)[0]
            peaks[value] = np.maximum(peaks.get(value, peak), peak)
    return peaks


def _tied(scheme: Scheme) -> list[list[ir.Value]]:
    """Group the values that must share their factors, such as all that skip connections add up."""
    groups = {value: [value] for value in scheme.held}
    for value, maker in scheme.held.items():
        if maker not in scheme.products:
            joined = [member for each in (value, *maker.inputs) if each for member in groups[each]]
            group = list(dict.fromkeys(joined))
            groups |= dict.fromkeys(group, group)
    return list({id(group): group for group in groups.values()}.values())


def _is_free(value: ir.Value, scheme: Scheme) -> bool:
    """Tell whether a factor passes through whatever makes this value."""
    maker, last = scheme.held[value], value.producer()
    is_capped = last is not None and last.op_type == "Clip"
    return (maker in scheme.products or maker.op_type in _KEEP_FACTORS) and not (
        is_capped or value.is_graph_output()
    )


def _rescale_layers(scheme: Scheme, factors: dict[ir.Value, Array]) -> None:
    for result, node in scheme.held.items():
        if (product := scheme.products.get(node)) is None:
            continue
        graph, (groups, outputs, _) = node.graph, product.matrix.shape
        assert graph is not None
        weights, bias = product.matrix.reshape(groups, outputs, product.shape[1], -1), product.bias
        if (source := node.inputs[0]) in factors:
            weights = weights * factors[source].reshape(groups, 1, -1, 1)
        if result in factors:
            own = factors[result].reshape(groups, outputs)
            weights, bias = weights / own[..., None, None], bias / own
        node.resize_inputs(3)
        for at, array in ((1, weights.reshape(product.shape)), (2, bias.ravel())):
            node.replace_input_with(at, edit.add_node(graph, "Constant", [], value=ir.tensor(array)))
