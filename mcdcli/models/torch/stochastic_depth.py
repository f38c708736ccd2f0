"""Switch on a script's stochastic depth: the masks that it draws itself, and only in training.

Each `self.training` that guards a random draw is set, and the module frozen. Freezing folds the rates in, which
shows whether the draw is a mask. A guard whose draw is none, or that changes anything else, goes back off.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from mcdcli.models.messages import Inactive, inactive_at
from mcdcli.models.torch import jit
from mcdcli.models.torch.dropout import REVIVED, dropout_pattern, is_dropout, is_random
from mcdcli.models.torch.hidden_dropout import name_of
from mcdcli.models.torch.jit import Graph, Node, Value
from mcdcli.models.torch.layers import is_weight_layer
from mcdcli.models.torch.training_mode import branches_on, computes, is_auxiliary, training_reads
from mcdcli.models.torch.view import TorchView

_DROPS = re.compile("drop|stochastic_?depth", re.IGNORECASE)  # in the name of a module or its class
_PATH_MODULES = re.compile(r"\w*(DropPath|StochasticDepth|DropBlock)\w*")
_APPLIES_A_MASK = {"aten::mul", "aten::div", "aten::masked_fill", "aten::where"}
_PASSES_ON = {
    "aten::item",
    "aten::Bool",
    "aten::Float",
    "aten::FloatImplicit",
    "aten::select",
    "aten::squeeze",
}
_TRUE_BELOW = {"aten::lt": True, "aten::le": True, "aten::gt": False, "aten::ge": False}
_SKIP = """
def f(before: Tensor, after: Tensor, rate: float):
    return before + (after - before) * (torch.rand([1]) >= rate).type_as(before)
"""


def take_drawing_branches(source: Graph, left_off: Collection[int]) -> set[int]:
    """Set each guard of a draw, and tag the draw with its number. Gives the guards that do more than mask."""
    doing_more: set[int] = set()
    if not any(map(is_random, jit.nodes(source))):
        return doing_more
    dataless = _dataless(source)
    guards = [
        (number, flag, branches_on(flag))
        for number, flag in enumerate(training_reads(source))
        if number not in left_off
    ]
    for number, flag, branches in guards:
        draws = _draws(branches) or _rated_draws(branches, dataless)
        if not draws or is_auxiliary(branches):
            continue
        for draw in draws:
            draw.s_(REVIVED, " ".join(map(str, [*_guards_of(draw), number])))
        # Where a draw decides the branch, its two sides are meant to differ.
        if not all(_is_drawn(each.inputsAt(0)) or _alike(each, dataless) for each in branches):
            doing_more.add(number)
        with source.insert_point_guard(flag.node()):
            flag.replaceAllUsesWith(source.insertConstant(True))
    return doing_more


def settle_draws(frozen: Graph, doing_more: set[int]) -> tuple[set[int], list[Inactive]]:
    """Bring the draws to the form of masks. Gives the guards to leave off, and notes on the dropout behind them."""
    if not doing_more and not _tagged(frozen):
        return set(), []
    jit.fold_constants(frozen)
    for draw in _tagged(frozen):
        _follow_edits(draw.outputsAt(0))
        _blend_skipped_layers(frozen, draw)
    jit.drop_dead_code(frozen)
    draws = _tagged(frozen)
    left_off = doing_more.union(*(_guards_of(draw) for draw in draws if dropout_pattern(draw) is None))
    idle = [draw for draw in draws if not left_off.isdisjoint(_guards_of(draw))]
    lost = [name_of(draw) for draw in idle if _drops(draw) or _scales_activations(frozen, draw)]
    words = "it runs only in training, and is no plain mask or comes with other steps"
    return left_off, inactive_at(list(dict.fromkeys(lost)), words)


def idle_paths(trace: Any) -> list[Inactive]:
    """Return a note on the stochastic depth of a trace that was made with it off. Only its modules' names are left."""
    found = {
        name: each
        for name, each in trace.named_modules()
        if _PATH_MODULES.fullmatch(each.original_name) and jit.has_forward(each)
    }
    if any(is_random(node) for each in found.values() for node in jit.nodes(each.graph)):
        return []  # it was on, so the idle ones have a rate of 0
    return unrecorded_paths(list(found))


def unrecorded_paths(names: list[str]) -> list[Inactive]:
    words = "its stochastic depth was off when it was recorded; script the model, or record it with that on"
    return inactive_at(names, words)


def _tagged(graph: Graph) -> list[Node]:
    return [node for node in jit.nodes(graph) if node.hasAttribute(REVIVED)]


def _guards_of(draw: Node) -> list[int]:
    return list(map(int, draw.s(REVIVED).split())) if draw.hasAttribute(REVIVED) else []


def _draws(branches: list[Node]) -> list[Node]:
    """Return the draws in the branches, and those made just before for the branches to read."""
    inner = [node for branch in branches for node in jit.nodes_within(branch)]
    read = (_past_conversions(value).node() for node in inner for value in node.inputs())
    return list({node.outputsAt(0).unique(): node for node in (*inner, *read) if is_random(node)}.values())


def _rated_draws(branches: list[Node], dataless: set[int]) -> list[Node]:
    """Return the draws whose rate a guard picks, as in `rate = self.rate if self.training else 0.0`."""
    picked = [value for branch in branches for value in branch.outputs()]
    if [value.type().kind() for value in picked] != ["FloatType"]:
        return []
    steps = [node for node, meets_data in _steps_from(picked[0], dataless) if not meets_data]
    read = (value.node() for node in steps for value in node.inputs())
    return [node for node in (*steps, *read) if is_random(node)]


def _steps_from(value: Value, dataless: set[int]) -> Iterator[tuple[Node, bool]]:
    """Follow a value until it meets data. Gives each node on the way, and whether it is such an end."""
    for node in (use.user for use in value.uses() if use.user.outputsSize() == 1):
        meets_data = not _holds_no_data(node.output(), dataless)
        yield node, meets_data
        if not meets_data:
            yield from _steps_from(node.output(), dataless)


def _past_conversions(value: Value) -> Value:
    return _past_conversions(value.node().inputsAt(0)) if value.node().kind() in _PASSES_ON else value


def _is_drawn(condition: Value) -> bool:
    node = condition.node()
    if node.kind() == "prim::If":
        sides = (list(block.outputs())[condition.offset()] for block in node.blocks())
        return any(map(_is_drawn, (node.inputsAt(0), *sides)))
    if node.kind() in (*_PASSES_ON, *_TRUE_BELOW, "aten::__not__"):
        return any(map(_is_drawn, node.inputs()))
    return is_random(node)


def _dataless(graph: Graph) -> set[int]:
    """Return the tensors that are made of draws and numbers alone."""
    found: set[int] = set()
    for node in jit.nodes(graph):
        kind = node.kind()
        fresh = kind.startswith("aten::new_") or kind.endswith("_like") or kind == "prim::Constant"
        inputs = list(node.inputs())[:1] if kind == "aten::type_as" else node.inputs()
        if fresh or (kind.startswith("aten::") and all(_holds_no_data(each, found) for each in inputs)):
            found.update(value.unique() for value in node.outputs())
    return found


def _holds_no_data(value: Value, dataless: set[int]) -> bool:
    return value.unique() in dataless or "Tensor" not in str(value.type())


def _alike(branch: Node, dataless: set[int]) -> bool:
    """Return whether its two sides take the same steps, but for making and applying masks."""

    def is_masking(node: Node) -> bool:
        data = [each for each in node.inputs() if not _holds_no_data(each, dataless)]
        makes = node.outputsSize() and all(each.unique() in dataless for each in node.outputs())
        return bool(makes) or (node.kind().rstrip("_") in _APPLIES_A_MASK and len(data) == 1)

    def steps(block: Any) -> Counter[str]:
        found = (node for node in jit.nodes(block) if computes(node) or is_dropout(node))
        edits_tensors = (
            node for node in found if any("Tensor" in str(each.type()) for each in node.inputs())
        )
        return Counter(node.kind().rstrip("_") for node in edits_tensors if not is_masking(node))

    one, other = map(steps, branch.blocks())
    return one == other


def _follow_edits(value: Value) -> None:
    """Make the steps after a statement such as `noise.div_(keep)` read its result in place of `noise`."""
    for use in list(value.uses()):
        node = use.user
        always = len(jit.enclosing(node)) == len(jit.enclosing(value.node()))
        if use.offset == 0 and node.outputsSize() == 1 and jit.mutates(node) and always:
            value.replaceAllUsesAfterNodeWith(node, node.output())
    for use in value.uses():
        if use.offset == 0 and use.user.outputsSize() == 1 and not _meets_data(use.user):
            _follow_edits(use.user.output())


def _meets_data(node: Node) -> bool:
    return any(each.node().kind() != "prim::Constant" for each in list(node.inputs())[1:])


def _decided_by(draw: Node) -> tuple[Node, float] | None:
    """Return the If that a uniform draw decides, and the chance of its first side."""
    value, chance = draw.outputsAt(0), None
    while draw.kind() == "aten::rand" and len(uses := value.uses()) == 1:
        node, kind = uses[0].user, uses[0].user.kind()
        if kind == "prim::If":
            return None if chance is None else (node, chance)
        if kind in _TRUE_BELOW and (limit := jit.number(node.inputsAt(1 - uses[0].offset))) is not None:
            below = min(max(limit, 0), 1)
            chance = below if _TRUE_BELOW[kind] == (uses[0].offset == 0) else 1 - below
        elif kind == "aten::__not__" and chance is not None:
            chance = 1 - chance
        elif kind not in _PASSES_ON:
            break
        value = node.output()
    return None


def _blend_skipped_layers(graph: Graph, draw: Node) -> None:
    """Make a layer that LayerDrop skips by chance always run, and let a mask decide whether it counts."""
    branch, chance = _decided_by(draw) or (None, 0)
    if branch is None or branch.outputsSize() != 1 or branch.output().type().kind() != "TensorType":
        return
    (full, rate), (empty, _) = sorted(
        zip(branch.blocks(), (1 - chance, chance), strict=True), key=lambda side: not list(side[0].nodes())
    )
    if list(empty.nodes()) or not any(map(is_weight_layer, jit.nodes(full))):
        return
    with graph.insert_point_guard(branch):
        before = graph.insert("aten::clone", [next(empty.outputs())])  # the layer may edit it in place
        for node in list(full.nodes()):
            node.moveBefore(branch)
        (blended,) = jit.inline(
            graph, _SKIP, [before, next(full.outputs()), graph.insertConstant(float(rate))]
        )
    new = blended.node().inputsAt(1).node().inputsAt(1)
    while not is_random(new.node()):
        new = new.node().inputsAt(0)
    new.node().s_(REVIVED, draw.s(REVIVED)).s_(
        "mcdcli_name", f"{name_of(draw)}.layerdrop".removeprefix("rand.")
    )
    branch.output().replaceAllUsesWith(blended)
    branch.destroy()


def _drops(draw: Node) -> bool:
    """Return whether a draw is some kind of dropout, and not noise or a random flip of the input."""
    if decided := _decided_by(draw):
        return 0 < decided[1] < 1 and any(map(is_weight_layer, jit.nodes_within(decided[0])))
    named = _DROPS.search(draw.getModuleHierarchy())
    return bool(named) or draw.kind().startswith("aten::bernoulli") or dropout_pattern(draw) is not None


def _scales_activations(graph: Graph, draw: Node) -> bool:
    """Return whether a draw multiplies what a weight layer gave, as Gaussian dropout does and augmentation does not."""
    steps = list(_steps_from(draw.outputsAt(0), _dataless(graph)))
    is_shifted = any(node.kind().startswith("aten::add") for node, meets_data in steps if not meets_data)
    if draw.kind().startswith(("aten::randn", "aten::normal")) and not is_shifted:
        return False  # noise times its scale, as in a variational autoencoder
    view = TorchView(graph)
    activations = view.descendants(layer.results[0] for layer in view.weight_layers())
    products = (
        node for node, meets_data in steps if meets_data and node.kind().rstrip("_") in _APPLIES_A_MASK
    )
    return any(view[value] in activations for node in products for value in node.inputs())
