"""Notice items that spill into the batch axis, as they do when `view(-1, n)` meets a size it was not made for."""

import math

from mcdcli.errors import is_our_bug
from mcdcli.models.calls import filled, raise_if_out_of_memory
from mcdcli.models.description import Draft, Probe
from mcdcli.records import Shape, Tensors


def spilled_rows(draft: Draft, x: Tensors, batch: int, probe: Probe) -> float | None:
    """How many rows of scores an item became, if that is neither one, nor one for each of its positions."""
    rows = _rows(draft, x, batch, probe) / batch
    return None if rows == 1 or rows in _positions(x.shapes[0]) else rows


def _rows(draft: Draft, x: Tensors, batch: int, probe: Probe) -> int:
    output = probe.output
    if output.ndim == 2 and batch > 1:
        return len(output) if len(output) != batch else _rows_of_last_layer(draft, x, batch, probe)
    if (
        output.ndim >= 2
        and batch == 1
        and len(output) > 1
        and _grows_along_first_axis(draft, x, output.shape)
    ):
        return len(output)
    return _rows_of_last_layer(draft, x, batch, probe)


def _rows_of_last_layer(draft: Draft, x: Tensors, batch: int, probe: Probe) -> int:
    """A last reshape may hide a picture's spill. Sequences are rightly folded into the batch and out again."""
    if len(x.shapes[0]) == 3 and probe.output.ndim <= 2:
        for layer, (shape, _) in zip(draft.description.layers, probe.layers, strict=True):
            if layer.last and len(shape) == 2 and math.prod(shape) == probe.output.size:
                return shape[0]
    return batch


def _grows_along_first_axis(draft: Draft, x: Tensors, alone: Shape) -> bool:
    """Otherwise the model only squeezes the batch axis of a single item away."""
    try:
        return bool(draft.probe(filled(x[:1], 2)).output.shape == (2 * alone[0], *alone[1:]))
    except Exception as error:  # each runtime has errors of its own for a fixed batch
        raise_if_out_of_memory(error)
        if is_our_bug(error):
            raise
        return False


def _positions(item: Shape) -> Shape:
    """The steps of a sequence, or the pixels of a picture."""
    return item if len(item) < 3 else (math.prod(item[1:]), math.prod(item[:-1]))
