"""Run a graph and record what happens inside it, in branches and loops too."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from mcdcli.models.torch import jit
from mcdcli.models.torch.engine import inference
from mcdcli.models.torch.hidden_dropout import guard_recurrent_layers
from mcdcli.models.torch.jit import Graph
from mcdcli.models.torch.view import TorchView
from mcdcli.types import Shape, Tensors


class Watcher:
    """Records each named tensor's shape, or each named flag as (0,) or (1,), whenever it is computed."""

    def __init__(self, graph: Graph, names: Sequence[str], device: str) -> None:
        self._names, self._device = list(dict.fromkeys(names)), device
        graph = graph.copy()
        known, numbers = jit.values_by_name(graph), jit.list_of(jit.INT)
        with graph.insert_point_guard(next(graph.nodes(), graph.return_node())):
            log = jit.add(graph, "prim::ListConstruct", [], jit.list_of(numbers)).output()
        for number, name in enumerate(self._names):
            value = known[name]
            after = log.node() if value.node().kind() == "prim::Param" else value.node()
            with graph.insert_point_guard(jit.following(after)):
                if value.type() == jit.BOOL:
                    entry = jit.add(
                        graph, "prim::ListConstruct", [number, graph.insert("aten::Int", [value])], numbers
                    ).output()
                else:
                    entry = graph.insert(
                        "aten::add", [graph.insertConstant([number]), graph.insert("aten::size", [value])]
                    )
                graph.insert("aten::append", [log, entry])
        guard_recurrent_layers(graph)
        graph.registerOutput(log)
        graph.makeMultiOutputIntoTuple()
        jit.drop_dead_code(graph)
        self._function = jit.as_function(graph)

    def run(self, x: Tensors) -> tuple[Any, dict[str, list[Shape]]]:
        """Return the graph's output, and the records by name."""
        with inference(self._device):
            inputs = [torch.from_numpy(each.copy()).to(self._device) for each in x.arrays]
            output, log = self._function(*inputs)
        records = defaultdict(list)
        for number, *record in log:
            records[self._names[number]].append(tuple(record))
        return output, records


def settled_branches(
    graph: Graph, batches: Sequence[Tensors], device: str, any_length: bool
) -> dict[str, bool]:
    """Return the conditions, by name, that depend on shapes alone and come out the same for all these batches.

    Scripted layers are full of them, and they keep dropout in branches that neither cut nor export well.
    """
    # No few trials can show what a branch does at every length.
    sizes = jit.of_kind(graph, "aten::size", "aten::numel", "aten::len") if any_length else []
    view = TorchView(graph)
    varying = view.descendants([*view.inputs, *(view[each.output()] for each in sizes)])
    conditions = [node.inputsAt(0) for node in jit.of_kind(graph, "prim::If")]
    names = [
        jit.named(each)
        for each in conditions
        if each.node().kind() != "prim::Param" and view[each] not in varying
    ]
    if not names:
        return {}
    watcher = Watcher(graph, names, device)
    runs = [watcher.run(x)[1] for x in batches]
    seen = {name: {record for run in runs for record in run[name]} for name in names}
    return {name: records == {(1,)} for name, records in seen.items() if len(records) == 1}
