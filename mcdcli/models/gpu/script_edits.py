"""Edits that a torch graph needs before it can leave the CPU."""

import torch

from mcdcli.models.gpu.faults import QUANTISED, DeviceError
from mcdcli.models.torch import jit
from mcdcli.models.torch.jit import Graph, Node, Value

# These take a number on the CPU beside a tensor on any device.
_ARITHMETIC = {
    f"aten::{name}{in_place}"
    for name in "add sub rsub mul div true_divide floor_divide remainder fmod pow eq ne lt le gt ge".split()  # noqa: SIM905
    for in_place in ("", "_")
}
_READS_A_NUMBER = {"aten::Int", "aten::Float", "aten::item", "aten::ScalarImplicit"}
_THROUGH_THE_CPU = """
def f(indices: Tensor, count: int):
    checked = torch.arange(count).index_select(0, indices.cpu().reshape(-1))
    return checked.reshape(indices.size()).to(indices)
"""


def is_plain_number(value: Value) -> bool:
    """A trace keeps the 255 of `x / 255.0` as a float64 tensor, which MPS refuses; and sizes as int64 ones."""
    stored = jit.constant(value)
    return (
        torch.is_tensor(stored)
        and stored.dim() == 0
        and stored.dtype in (torch.float64, torch.int64)
        and stored.device.type == "cpu"
        and all(use.user.kind() in _ARITHMETIC | _READS_A_NUMBER for use in value.uses())
    )


def refuse_quantised(graph: Graph, device: str) -> None:
    if any(node.kind().startswith("quantized") for node in jit.nodes(graph)):
        raise DeviceError(device, QUANTISED)


def adapt(graph: Graph, device: str) -> None:
    for node in [node for node in jit.nodes(graph) if node.kind().startswith("aten::")]:
        if node.schema() != "(no schema)":
            with graph.insert_point_guard(node):
                _adapt_node(graph, node, device)


def _adapt_node(graph: Graph, node: Node, device: str) -> None:
    # A trace records these switches, and the process's own no longer count. `benchmark` would time every
    # algorithm for each new batch size.
    for switch in ("allow_tf32", "benchmark"):
        if (at := jit.position(node, switch)) is not None:
            node.replaceInput(at, graph.insertConstant(False))
    # A script's `torch.zeros(n)` would stay behind on the CPU.
    if (
        (at := jit.position(node, "device")) is not None
        and node.inputsAt(at).type().kind() == "NoneType"
        and not any(each.type().kind() == "TensorType" for each in node.inputs())
    ):
        node.replaceInput(at, graph.insertConstant(torch.device(device)))
    if node.kind() == "aten::_pack_padded_sequence":  # it takes its lengths from the CPU alone
        node.replaceInput(1, graph.insert("aten::cpu", [node.inputsAt(1)]))
    # An index beyond its table would leave CUDA unusable for the rest of the process, and MPS lets it pass.
    if node.kind() in ("aten::embedding", "aten::embedding_bag"):
        _check_indices(
            graph, node, 1, graph.insert("aten::size", [node.inputsAt(0), graph.insertConstant(0)])
        )
    elif node.kind() == "aten::one_hot" and (jit.number(node.inputsAt(1)) or 0) > 0:
        _check_indices(graph, node, 0, node.inputsAt(1))


def _check_indices(graph: Graph, node: Node, at: int, count: Value) -> None:
    node.replaceInput(at, *jit.inline(graph, _THROUGH_THE_CPU, [node.inputsAt(at), count]))
