"""Find a flat graph's dropout, and leave an inactive `aten::dropout` at each site for a mask to replace."""

import math
import re

from mcdcli.models.description import Site
from mcdcli.models.graph.dropout_patterns import (
    DropoutPattern,
    Use,
    arithmetic,
    mask_from_bernoulli,
    mask_from_uniform,
)
from mcdcli.models.graph.marks import Mark
from mcdcli.models.messages import Inactive, inactive_at
from mcdcli.models.torch import jit
from mcdcli.models.torch.hidden_dropout import name_of
from mcdcli.models.torch.jit import Graph, Node, Value

REVIVED = "mcdcli_revived"  # the attribute of a draw that a script makes only in training
_KINDS = {
    "aten::dropout": "element",
    "aten::native_dropout": "element",
    "aten::feature_dropout": "channel",
    "aten::alpha_dropout": "alpha",
    "aten::feature_alpha_dropout": "channel alpha",
}
_ARITHMETIC = {
    **{f"aten::{op}": op for op in ("add", "sub", "mul", "div")},
    "aten::lt": "less",
    "aten::le": "less",
    "aten::gt": "greater",
    "aten::ge": "greater",
}
_RANDOM = re.compile(
    r"aten::(rand(n|int|perm|om)?(_like)?|(log_)?normal|uniform|bernoulli|multinomial|binomial|poisson"
    r"|exponential|geometric|cauchy|_standard_gamma)_?"
)
_TRAINING_FLAGS = {
    "aten::batch_norm": "training",
    "aten::instance_norm": "use_input_stats",
    "aten::rrelu": "training",
}


def freeze_statistics(graph: Graph) -> None:
    """Put layers that were recorded in training mode back on their stored statistics."""
    for node in list(jit.nodes(graph)):
        flag = _TRAINING_FLAGS.get(node.kind().rstrip("_"))
        if flag is None:
            continue
        statistics = jit.argument(node, "running_mean")
        if statistics is None or statistics.type().kind() != "NoneType":
            jit.set_input(graph, node, jit.position(node, flag), False)


def is_dropout(node: Node) -> bool:
    return node.kind().rstrip("_") in _KINDS


def shield_dropout(graph: Graph) -> None:
    """Switch dropout on: torch would fold inactive dropout of a weight, and merge two calls on one tensor."""
    for node in [node for node in jit.nodes(graph) if is_dropout(node)]:
        if jit.constant(node.inputsAt(2)) is False:
            node.s_("mcdcli_mode", "eval")
        jit.set_input(graph, node, 2, True)


def bare_attention(graph: Graph) -> int:
    """Return how many attention layers of a recording have no dropout. Of those in eval mode, torch leaves it out."""
    fused = jit.of_kind(graph, "aten::scaled_dot_product_attention")
    rated = [node for node in fused if jit.number(jit.argument(node, "dropout_p")) != 0]
    spelled = [  # as MultiheadAttention does it when it returns its weights
        node
        for node in jit.of_kind(graph, "aten::softmax", "aten::_softmax")
        if node.inputsAt(0).node().kind() in ("aten::bmm", "aten::baddbmm")
        and any(use.user.kind() == "aten::bmm" for use in node.output().uses())
    ]
    return 0 if rated else len(fused) + len(spelled)


def is_random(node: Node) -> bool:
    return bool(_RANDOM.fullmatch(node.kind()))


def marker(graph: Graph, data: Value) -> Value:
    return jit.tensor_op(graph, "aten::dropout", data, 0.0, False)


def mark_dropout(graph: Graph, recorded: bool) -> tuple[list[Mark], dict[str, list[Inactive]]]:
    """Return the sites with a rate above 0; and notes on those that can take no mask, by their output's name."""
    marks, unusable = [], {}
    for node in list(jit.nodes(graph)):
        kind = _KINDS.get(node.kind().rstrip("_"))
        found = _dropout_node(node) if kind else dropout_pattern(node)
        if found is None:
            continue
        name, warning = name_of(node), _warning(node, recorded and kind is not None)
        marked = _mark(graph, found, in_place=kind is not None and jit.mutates(node))
        if not round(found.rate, 6) < 1:
            unusable[jit.named(marked)] = inactive_at([name], "its rate is not a stored number below 1")
        elif round(found.rate, 6) > 0:
            draw = marked if kind else node.output()
            site = Site(name, found.rate, _kind(node, kind, found), revived=node.hasAttribute(REVIVED))
            marks.append(Mark(site, jit.named(marked), jit.named(draw), warning))
        if kind and not any(value.uses() for value in node.outputs()):
            node.destroy()
    return marks, unusable


def _kind(node: Node, kind: str | None, found: DropoutPattern) -> str:
    if node.hasAttribute("mcdcli_kind"):
        return str(node.s("mcdcli_kind"))
    if kind == "element" and found.data.node().kind() == "aten::softmax":
        return "attention"
    return kind or ("alpha" if found.alpha else "element")


def _mark(graph: Graph, found: DropoutPattern, in_place: bool) -> Value:
    end = found.result.node()
    with graph.insert_point_guard(end):
        same = math.isclose(found.factor, 1, rel_tol=1e-6)
        marked = marker(
            graph, found.data if same else jit.tensor_op(graph, "aten::mul", found.data, found.factor)
        )
    found.result.replaceAllUsesWith(marked)
    if in_place:
        found.data.replaceAllUsesAfterNodeWith(end, marked)
    return marked


def _warning(node: Node, recorded: bool) -> str | None:
    if any(outer.kind() == "prim::Loop" for outer in jit.enclosing(node)):
        return f"{name_of(node)} runs in a loop, and each pass uses one mask for all of its steps."
    if not recorded or not node.hasAttribute("mcdcli_mode") or jit.mutates(node):
        return None
    if sum(use.user.kind() not in jit.SHAPE_ONLY for use in node.outputsAt(0).uses()) < 2:
        return None
    return (
        f"The output of {name_of(node)} has several users. A file recorded in eval mode cannot tell whether a "
        "skip connection passed through that dropout or round it, and mcdcli sends it through. Scripting, or "
        "exporting with dropout active, is exact."
    )


def _dropout_node(node: Node) -> DropoutPattern:
    rate = jit.number(node.inputsAt(1))
    return DropoutPattern(node.inputsAt(0), node.outputsAt(0), math.nan if rate is None else rate)


def dropout_pattern(node: Node) -> DropoutPattern | None:
    kind = node.kind().rstrip("_")
    if kind in ("aten::rand", "aten::rand_like"):
        return mask_from_uniform(node.output(), 0, 1, _uses)
    if kind == "aten::bernoulli" and (chance := _chance(node)) is not None:
        return mask_from_bernoulli(node.output(), chance, _uses)
    return None


def _chance(bernoulli: Node) -> float | None:
    """Return a draw's chance of 1: an argument, or what the tensor of chances is filled with."""
    if (given := jit.argument(bernoulli, "p")) is not None:
        return jit.number(given)
    source = bernoulli.inputsAt(0).node()
    filled = source.kind() in ("aten::full", "aten::full_like", "aten::new_full")
    return jit.level(jit.argument(source, "fill_value") if filled else bernoulli.inputsAt(0))


def _uses(value: Value) -> list[Use]:
    return [_use(use.user, use.offset) for use in value.uses() if use.user.kind() not in jit.SHAPE_ONLY]


def _use(node: Node, index: int) -> Use:
    kind = node.kind().rstrip("_")
    # A statement that edits a tensor in place has an effect that the walk would not see.
    if node.outputsSize() != 1 or (jit.mutates(node) and (index > 0 or not node.output().uses())):
        return Use("other")
    result = node.output()
    plain = node.inputsSize() == 2 or (node.inputsSize() == 3 and jit.number(node.inputsAt(2)) == 1)
    if kind in _ARITHMETIC and index < 2 and plain:
        other = node.inputsAt(1 - index)
        constant = jit.level(other) if _ARITHMETIC[kind] in ("less", "greater") else jit.number(other)
        return arithmetic(_ARITHMETIC[kind], result, index == 0, constant, other)
    if kind in ("aten::to", "aten::_to_copy", "aten::type_as", "aten::detach") and index == 0:
        return Use("affine", result)
    if kind == "aten::floor":
        return Use("floor", result)
    if kind == "aten::masked_fill" and index == 1 and jit.number(node.inputsAt(2)) == 0:
        return Use("times_not", result, data=node.inputsAt(0))
    if kind in ("aten::logical_not", "aten::bitwise_not"):
        return Use("affine", result, 1, -1)
    if kind == "aten::where" and index == 0 and node.inputsSize() == 3:
        _, chosen, otherwise = node.inputs()
        if _is_zero(otherwise) and _is_data(chosen):
            return Use("times", result, data=chosen)
        if _is_zero(chosen) and _is_data(otherwise):
            return Use("times_not", result, data=otherwise)
    return Use("other")


def _is_zero(value: Value) -> bool:
    return (
        value.node().kind() in ("aten::zeros", "aten::zeros_like", "aten::new_zeros") or jit.level(value) == 0
    )


def _is_data(value: Value) -> bool:
    return bool(value.type().kind() == "TensorType" and value.node().kind() != "prim::Constant")
