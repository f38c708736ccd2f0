"""Keep a module's dropout through freezing, while all else stays in eval mode."""

from typing import Any

from mcdcli.models.messages import Inactive, inactive_at
from mcdcli.models.torch import jit
from mcdcli.models.torch.dropout import is_dropout
from mcdcli.models.torch.hidden_dropout import name_of
from mcdcli.models.torch.jit import Graph, Node, Value

# In these, training mode does nothing but pass on a dropout rate.
_ONLY_DROPOUT = {"MultiheadAttention", "TransformerEncoderLayer", "TransformerEncoder", "LSTM", "GRU", "RNN"}
_TAG = "mcdcli_branch"
_REARRANGES = {
    f"aten::{name}"
    for name in ("contiguous", "clone", "view", "reshape", "transpose", "permute", "squeeze", "unsqueeze")
}


def set_eval_mode(module: Any) -> None:
    for each in module.modules():
        if hasattr(each, "training"):
            each.training = each.original_name in _ONLY_DROPOUT


def training_reads(graph: Graph) -> list[Value]:
    return [node.output() for node in jit.of_kind(graph, "prim::GetAttr") if node.s("name") == "training"]


def take_dropout_branches(graph: Graph) -> dict[str, str]:
    """Take each `if self.training` that only applies dropout or picks its rate.

    Freezing may remove the dropout in the other such branches: it is tagged, and its names returned by tag.
    """
    at_risk: dict[str, str] = {}
    for flag in training_reads(graph):
        branches = branches_on(flag)
        inner = [node for branch in branches for node in jit.nodes_within(branch)]
        users = [use.user for branch in branches for value in branch.outputs() for use in value.uses()]
        rates = [user for user in users if "dropout" in user.schema()]
        guarded = [node for node in inner if is_dropout(node)]
        if is_auxiliary(branches):
            continue
        if any(map(computes, inner)):
            for node in guarded:
                tag = f"{flag.unique()} {name_of(node)}"
                at_risk[tag] = name_of(node.s_(_TAG, tag))
        elif guarded or rates:
            with graph.insert_point_guard(flag.node()):
                flag.replaceAllUsesWith(graph.insertConstant(True))
    return at_risk


def lost_dropout(frozen: Graph, at_risk: dict[str, str]) -> list[Inactive]:
    surviving = {node.s(_TAG) for node in jit.nodes(frozen) if node.hasAttribute(_TAG)}
    lost = dict.fromkeys(name for tag, name in at_risk.items() if tag not in surviving)
    reason = "it runs only in training, along with other steps"
    return [note for name in lost for note in inactive_at([name], reason)]


def is_auxiliary(branches: list[Node]) -> bool:
    """Return whether they hold a head that only training has, which gives None in eval mode."""
    results = {value.type().kind() for branch in branches for value in branch.outputs()}
    return results - {"BoolType"} == {"OptionalType"}


def branches_on(flag: Value) -> list[Node]:
    """Return the If nodes that a flag decides, also through `not`, `and` and `or`."""
    found = []
    for use in flag.uses():
        node = use.user
        if node.kind() == "prim::Return" and (owner := node.owningBlock().owningNode()) is not None:
            if owner.kind() == "prim::If":
                found += branches_on(owner.outputsAt(use.offset))
            continue
        if node.kind() == "prim::If":
            found.append(node)
        found += [each for value in node.outputs() if value.type() == jit.BOOL for each in branches_on(value)]
    return found


def computes(node: Node) -> bool:
    if node.kind().startswith("prim::") or is_dropout(node) or node.kind() in _REARRANGES:
        return bool(node.kind() == "prim::SetAttr")
    return jit.mutates(node) or any(value.type().kind() == "TensorType" for value in node.outputs())
