"""Spell out the operators that hide dropout, so that it appears as `aten::dropout`."""

from mcdcli.models.messages import Inactive, inactive_at
from mcdcli.models.torch import jit
from mcdcli.models.torch.jit import Graph, Node

_ATTENTION = """
def f(query: Tensor, key: Tensor, value: Tensor, mask: Optional[Tensor], rate: float, causal: bool,
      scale: Optional[float], grouped: bool):
    if grouped:
        key = key.repeat_interleave(query.size(-3) // key.size(-3), -3)
        value = value.repeat_interleave(query.size(-3) // value.size(-3), -3)
    scores = torch.matmul(query, key.transpose(-2, -1))
    if scale is None:
        scores = scores / float(query.size(-1)) ** 0.5
    else:
        scores = scores * scale
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores).tril() == 0, float("-inf"))
    if mask is not None:
        if mask.dtype == torch.bool:
            scores = scores.masked_fill(torch.logical_not(mask), float("-inf"))
        else:
            scores = scores + mask
    weights = torch.softmax(scores, -1)
    if mask is not None:  # torch gives a row that may attend to nothing zeros, and not NaN
        weights = weights.masked_fill(scores.max(-1, keepdim=True)[0] == float("-inf"), 0.0)
    return torch.matmul(torch.dropout(weights, rate, False), value)
"""
_SIZE_CHECK = """
def f(x: Tensor, state: Tensor, weights: List[Tensor], batch_first: bool):
    if x.dim() != 3 or x.size(2) != weights[0].size(1) or x.size(0 if batch_first else 1) != state.size(1):
        raise ValueError("the sizes do not fit its recurrent layer")
    return x
"""
RECURRENT = {"aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu"}
FUSED_ATTENTION = {"aten::_transformer_encoder_layer_fwd", "aten::_native_multi_head_attention"}


def expose_dropout(graph: Graph) -> list[Inactive]:
    """Bring out the dropout in attention and recurrent layers, and return notes on what stays hidden.

    New dropout nodes carry their name and kind.
    """
    inactive = []
    for node in list(jit.nodes(graph)):
        kind = node.kind()
        if kind in FUSED_ATTENTION:
            inactive += inactive_at(
                [name_of(node)],
                "the trace kept a fused kernel and lost its rates; script the model, "
                "or trace it outside torch.no_grad()",
            )
        elif (
            kind == "aten::scaled_dot_product_attention" and jit.number(jit.argument(node, "dropout_p")) != 0
        ):
            _replace(graph, node, _ATTENTION, list(node.inputs()), "attention")
        elif kind in RECURRENT and jit.number(jit.argument(node, "dropout")) != 0:
            if jit.argument(node, "batch_sizes") is not None:
                inactive += inactive_at([name_of(node)], "its sequences are packed")
                jit.set_input(graph, node, 7, False)
            elif jit.number(jit.argument(node, "num_layers")) != 1:
                _replace(graph, node, _one_layer_at_a_time(node), list(node.inputs())[:3], "recurrent")
    jit.fold_constants(graph)
    return inactive


def guard_recurrent_layers(graph: Graph) -> None:
    """Add a check of sizes before each recurrent kernel.

    These kernels trust nn.LSTM to check sizes, and a recording has lost that check: they corrupt memory.
    """
    for node in jit.of_kind(graph, *RECURRENT):
        if (batch_first := jit.argument(node, "batch_first")) is not None:
            x, state, weights = list(node.inputs())[:3]
            with graph.insert_point_guard(node):
                if node.kind() == "aten::lstm":
                    state = jit.tensor_op(graph, "aten::__getitem__", state, 0)
                node.replaceInput(0, *jit.inline(graph, _SIZE_CHECK, [x, state, weights, batch_first]))


def name_of(node: Node) -> str:
    """Return the path of the module that a node came from, where the file kept it."""
    if node.hasAttribute("mcdcli_name"):
        return str(node.s("mcdcli_name"))
    parts = [part.partition("(")[0] for part in node.getModuleHierarchy().split(".")]
    path = ".".join(part for part in parts if part not in ("", "SELF", "UNKNOWN_INSTANCE"))
    return path or str(node.kind().partition("::")[2].rstrip("_"))


def _replace(graph: Graph, node: Node, source: str, inputs: list[jit.Value], kind: str) -> None:
    before = {each.output().unique() for each in jit.of_kind(graph, "aten::dropout")}
    with graph.insert_point_guard(node):
        results = jit.inline(graph, source, inputs)
    for each in jit.of_kind(graph, "aten::dropout"):
        if each.output().unique() not in before:
            each.s_("mcdcli_name", name_of(node)).s_("mcdcli_kind", kind)
    for old, new in zip(node.outputs(), results, strict=True):
        old.replaceAllUsesWith(new)
    node.destroy()


def _one_layer_at_a_time(node: Node) -> str:
    biases, count, rate, both_ways, batch_first = (
        jit.constant(jit.argument(node, name))
        for name in ("has_biases", "num_layers", "dropout", "bidirectional", "batch_first")
    )
    lstm, rows = node.kind() == "aten::lstm", 1 + both_ways
    lines = [f"def f(x: Tensor, state: {'List[Tensor]' if lstm else 'Tensor'}, weights: List[Tensor]):"]
    lines.append(f"    each = len(weights) // {count}")
    for at in range(count):
        own = f"[{at * rows}:{(at + 1) * rows}]"
        lines.append(
            f"    x, h{at}{f', c{at}' if lstm else ''} = torch.{node.kind()[6:]}("
            f"{f'torch.dropout(x, {float(rate)!r}, False)' if at else 'x'}, "
            f"{f'[state[0]{own}, state[1]{own}]' if lstm else f'state{own}'}, "
            f"weights[{at} * each:{at + 1} * each], {biases}, 1, 0.0, False, {both_ways}, {batch_first})"
        )
    states = [f"torch.cat([{', '.join(f'{name}{at}' for at in range(count))}])" for name in "hc"[: 1 + lstm]]
    return "\n".join([*lines, f"    return x, {', '.join(states)}", ""])
