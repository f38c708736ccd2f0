"""Notice an item that becomes several rows of the batch, as when `view(-1, n)` meets a size it was not made for."""

import math

import numpy as np

from mcdcli.errors import McdcliError
from mcdcli.models.calls import called, filled
from mcdcli.models.description import Probe
from mcdcli.models.graph.marked_graph import MarkedGraph
from mcdcli.types import Shape, Tensors


def rows_per_item(graph: MarkedGraph, x: Tensors, batch: int, probe: Probe) -> float | None:
    """Return how many rows of scores an item became, if that is neither one, nor one for each of its positions."""
    rows = _rows_of_output(graph, x, batch, probe)
    if rows == batch:
        rows = _hidden_rows(graph, x, batch, probe)
    elif _rows_of_last_layer(graph, probe) == batch:  # only the finished values were put in a column
        return None
    positions = (each for shape in x.shapes for each in _positions(graph, shape))
    return None if rows / batch in (1, *positions) else rows / batch


def _rows_of_output(graph: MarkedGraph, x: Tensors, batch: int, probe: Probe) -> int:
    shape = probe.output.shape
    if len(shape) == 2 and batch > 1:
        return int(shape[0])
    if len(shape) >= 2 and batch == 1 and shape[0] > 1:
        # Unless it grows with the batch, the model only squeezes the batch axis of a single item away.
        grows = _output_shape(graph, filled(x[:1], 2)) == (2 * shape[0], *shape[1:])
        return int(shape[0]) if grows else batch
    return batch


def _hidden_rows(graph: MarkedGraph, x: Tensors, batch: int, probe: Probe) -> int:
    """Return the rows that a batch became before a last reshape hid them.

    Models also fold channels or queries into the batch on purpose.
    """
    item = x.shapes[0]
    if len(x.shapes) > 1 or probe.output.ndim > 2 or item == graph.description.inputs[0].shape:
        return batch
    rows = _rows_of_last_layer(graph, probe)
    x, shape = filled(x[:1], batch), probe.output.shape
    whole = rows is not None
    if rows is None:  # the output is a part of the last layer's, such as one class's column
        last = (
            each
            for layer, (each, _) in zip(graph.description.layers, probe.layers, strict=True)
            if layer.last
        )
        rows = next((each[0] for each in last if len(each) in (1, 2)), batch)
        whole = shape == (rows,) and _output_shape(graph, filled(x[:1], 2 * batch)) == (2 * rows,)
    if rows == batch:
        return batch
    if whole and (len(item) == 3 or (len(item) == 2 and _starts_with_convolution(graph))):
        return batch if _output_shape(graph, _doubled(x, 2)) == shape else rows
    # A model that splits a row on purpose knows how many parts there are, and does not just give more scores.
    longer = (_output_shape(graph, _doubled(x, axis + 1)) for axis in range(len(item)))
    return rows if shape and (*shape[:-1], 2 * shape[-1]) in longer else batch


def _doubled(x: Tensors, axis: int) -> Tensors:
    return x.map(lambda values: np.concatenate([values, values], axis))


def _rows_of_last_layer(graph: MarkedGraph, probe: Probe) -> int | None:
    """Return how many times the output holds the units of its last layer, if it is made of them."""
    size = probe.output.size
    for layer, (shape, _) in zip(graph.description.layers, probe.layers, strict=True):
        if layer.last and len(shape) == 2 and math.prod(shape) == size:
            return shape[0]
        if layer.last and layer.kind == "convolution" and len(shape) == 4 and size % shape[1] == 0:
            return size // shape[1]
    return None


def _output_shape(graph: MarkedGraph, x: Tensors) -> Shape | None:
    try:
        return tuple(called(graph.probe, x).output.shape)
    except McdcliError:  # it takes a fixed size
        return None


def _positions(graph: MarkedGraph, item: Shape) -> Shape:
    """Return the steps of a sequence, or the pixels of a picture."""
    if len(item) >= 3:
        return math.prod(item[1:]), math.prod(item[:-1])
    return (max(item),) if item and _starts_with_convolution(graph) else item


def _starts_with_convolution(graph: MarkedGraph) -> bool:
    return [layer.kind for layer in graph.description.layers[:1]] == ["convolution"]
