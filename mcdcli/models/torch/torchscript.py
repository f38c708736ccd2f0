"""Load a scripted or traced TorchScript file as a flat graph."""

import io
import pickletools
import re
import warnings
import zipfile
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

import torch

from mcdcli.errors import McdcliError
from mcdcli.models.calls import last_line
from mcdcli.models.messages import input_refusal
from mcdcli.models.naming import NAMES_CLASSES
from mcdcli.models.torch import jit
from mcdcli.models.torch.dropout import shield_dropout
from mcdcli.models.torch.flat import FlatModel
from mcdcli.models.torch.hidden_dropout import FUSED_ATTENTION
from mcdcli.models.torch.jit import Graph, Value
from mcdcli.models.torch.operators import check_source
from mcdcli.models.torch.stochastic_depth import idle_paths, settle_draws, take_drawing_branches
from mcdcli.models.torch.training_mode import (
    lost_dropout,
    set_eval_mode,
    take_dropout_branches,
    training_reads,
)
from mcdcli.types import InputSpec, Shape

_FLATBUFFER = b"PTMF"  # torch goes by these bytes, even in a zip archive
_STORAGES = {"Float": "float32", "Half": "float32", "BFloat16": "float32", "Double": "float64"}
_STORAGES |= {"Byte": "uint8", "Int": "int32", "Long": "int64", "Bool": "bool"}


def load_torchscript(path: Path, revive: bool = True) -> FlatModel:
    """Load a TorchScript file with its dropout on. Without `revive`, stochastic depth stays as in eval mode."""
    module = _load(path)
    arguments, fed = _forward_arguments(module, path)
    guards = len(training_reads(jit.inlined_forward(module)))
    inactive = [] if guards else idle_paths(module)
    left_off = set() if revive else set(range(guards))
    while True:
        graph, frozen, at_risk, doing_more = _frozen(module, left_off)
        _inline_arguments(graph, arguments, fed)
        failed, lost = settle_draws(graph, doing_more)
        if not failed:
            break
        module, left_off, inactive = _load(path), left_off | failed, inactive + lost
    _inline_attributes(graph, frozen, path)
    _avoid_fused_kernels(graph)
    lists = tuple(_returned_words(next(graph.outputs())))
    names, outputs = zip(*_leaves(graph, next(graph.outputs()), ""), strict=True)
    jit.set_outputs(graph, outputs)
    for place in reversed(range(len(fed))):
        if len(fed) > 1 and not list(graph.inputs())[place].uses():
            graph.eraseInput(place)
            del fed[place]
    specs, batch = _recorded_inputs(path, fed)
    return FlatModel(
        graph,
        [arguments[at].name for at in fed],
        [name or "output" for name in names],
        specs,
        batch,
        {weight.data_ptr(): name.rpartition(".")[0] or name for name, weight in module.named_parameters()},
        recorded=not guards,
        inactive=inactive + lost_dropout(graph, at_risk),
        lists=lists,
        owner=(module, frozen),
    )


def _forward_arguments(module: Any, path: Path) -> tuple[list[Any], list[int]]:
    """Return the arguments of `forward`, and the places of those that need a tensor."""
    if not hasattr(module, "forward"):
        raise McdcliError(f"{path} has no forward method; export a module that has one.")
    arguments = jit.forward_arguments(module)
    first = arguments[0].type if arguments else None
    if first is None or "Tensor" not in str(first) or first.kind() in ("ListType", "DictType"):
        raise McdcliError(
            f"{path} does not take one batch as a tensor, as a detector does not; export a wrapper that does."
        )
    fed = [0]
    for at, each in enumerate(arguments[1:], 1):
        if each.has_default_value() or each.type.kind() == "OptionalType":
            continue
        if each.type.kind() != "TensorType":
            raise input_refusal(each.name, f"of the type {each.type}")
        fed.append(at)
    return arguments, fed


def _recorded_inputs(path: Path, fed: list[int]) -> tuple[list[InputSpec], int | None]:
    """Return the specs and the batch size that a trace was made with, if it shows them for every input."""
    examples = _example_inputs(path)
    if len(examples) <= fed[-1]:
        return [], None
    examples = [examples[at] for at in fed]
    least_rank = 2 if len(fed) == 1 else 1
    specs = [InputSpec(shape[1:], dtype) for shape, dtype in examples if dtype and len(shape) >= least_rank]
    return (specs, examples[0][0][0]) if len(specs) == len(fed) else ([], None)


def _example_inputs(path: Path) -> list[tuple[Shape, str | None]]:
    """Return the shapes and types of a trace's inputs, which torch saves but does not load again.

    They are read from the pickle's opcodes, which are never run: each storage, its offset, then its sizes.
    """
    with zipfile.ZipFile(path) as archive:
        name = next((name for name in archive.namelist() if name.endswith("/traced_inputs.pkl")), None)
        if name is None:
            return []
        steps = [(opcode.name, value) for opcode, value, _ in pickletools.genops(archive.read(name))]
    if [value for name, value in steps if name == "BINUNICODE"][:1] != ["forward"]:
        return []
    found, storage, remembered = [], "", {}
    for at, (name, value) in enumerate(steps):
        if name == "GLOBAL" and str(value).endswith("Storage"):
            storage = remembered[steps[at + 1][1]] = str(value).removeprefix("torch ").removesuffix("Storage")
        elif name.endswith("BINGET"):
            storage = remembered.get(value, storage)
        elif name == "BINPERSID":
            after = takewhile(lambda step: "TUPLE" not in step[0], steps[at:])
            _offset, *sizes = (n for name, n in after if name.startswith("BININT") and isinstance(n, int))
            found.append((tuple(sizes), _STORAGES.get(storage)))
    return found


def _frozen(module: Any, left_off: set[int]) -> tuple[Graph, Any, dict[str, str], set[int]]:
    """Freeze a module in eval mode but for its dropout. The module is spoilt."""
    set_eval_mode(module)
    source = jit.inlined_forward(module)
    doing_more = take_drawing_branches(source, left_off)
    at_risk = take_dropout_branches(source)
    shield_dropout(source)
    return *jit.frozen_graph(module), at_risk, doing_more


def _load(path: Path) -> Any:
    try:
        archive = path.read_bytes()  # once, so that what is loaded is what was checked
        if archive[4:8] == _FLATBUFFER:
            raise ValueError("it is in the mobile format")
        for source in jit.sources(archive):
            check_source(path, source)
            if "ops.torchvision" in source:
                import torchvision  # noqa: F401 (registers its operators)
        with warnings.catch_warnings(action="ignore"):  # that the call is deprecated, which no user can mend
            return torch.jit.load(io.BytesIO(archive), map_location="cpu")
    except McdcliError:
        raise
    except Exception as error:
        unknown = re.search("Unknown builtin op.*", str(error))
        cause = unknown[0] if unknown else last_line(error)
        raise McdcliError(
            f"torch cannot load {path} ({cause.rstrip('. ')}); copy it again, "
            "or export it with standard operators and a torch no newer than the one installed."
        ) from error


def _inline_arguments(graph: Graph, arguments: list[Any], fed: list[int]) -> None:
    """Replace the arguments that are not `fed` by their defaults."""
    inputs = list(graph.inputs())[1:]
    inputs[0].setType(jit.TENSOR)
    with graph.insert_point_guard(next(graph.nodes())):
        for at in sorted(set(range(len(arguments))) - set(fed), reverse=True):
            inputs[at].replaceAllUsesWith(graph.insertConstant(arguments[at].default_value))
            graph.eraseInput(at + 1)


def _inline_attributes(graph: Graph, frozen: Any, path: Path) -> None:
    """Replace the module's remaining attributes by constants.

    Freezing leaves the attributes that a call writes, such as BatchNorm's count of batches.
    """
    owners = {next(graph.inputs()).unique(): frozen}
    reads = jit.of_kind(graph, "prim::GetAttr")
    written: dict[str, Value] = {}
    for node in jit.of_kind(graph, "prim::GetAttr", "prim::SetAttr"):
        owner = owners.get(node.inputsAt(0).unique())
        if owner is None:
            continue
        place = f"{jit.class_name(owner)}.{node.s('name')}"
        if node.kind() == "prim::SetAttr":
            written[place] = node.inputsAt(1)
            node.destroy()
        elif place in written:
            node.output().replaceAllUsesWith(written[place])
        elif isinstance(found := owner.getattr(node.s("name")), torch.ScriptModule):
            owners[node.output().unique()] = found
        else:
            with graph.insert_point_guard(node):
                node.output().replaceAllUsesWith(
                    graph.insertConstant(found.detach() if torch.is_tensor(found) else found)
                )
    for node in reversed(reads):
        if not node.output().uses():
            node.destroy()
    if next(graph.inputs()).uses():
        raise McdcliError(
            f"{path} picks its submodules while it runs, which mcdcli cannot follow; trace it instead."
        )
    graph.eraseInput(0)
    for node in jit.of_kind(graph, "aten::warn", "prim::Print", "aten::_print"):
        node.destroy()  # it would print from C++ in every pass
    for node in [node for node in jit.nodes(graph) if jit.mutates(node)]:
        counter = jit.constant(node.inputsAt(0))
        if (
            torch.is_tensor(counter)
            and counter.dim() == 0
            and not any(value.uses() for value in node.outputs())
        ):
            node.destroy()
    jit.fold_constants(graph)


def _avoid_fused_kernels(graph: Graph) -> None:
    """Keep transformer layers on their slow path.

    torch's transformer layers take a fused path, without dropout, `if not why_not_fast_path`.
    """
    for node in jit.of_kind(graph, *FUSED_ATTENTION, "aten::_nested_tensor_from_mask"):
        chain = [*jit.enclosing(node), node]
        for branch, inner in pairwise(chain):
            if branch.kind() == "prim::If" and _tests_text(branch.inputsAt(0)):
                in_first = any(each == inner for each in next(branch.blocks()).nodes())
                jit.set_input(graph, branch, 0, not in_first)
                break
    jit.fold_constants(graph)


def _tests_text(condition: Value) -> bool:
    node = condition.node()
    if node.kind() == "aten::len":
        return bool(node.inputsAt(0).type().kind() == "StringType")
    return node.kind() in ("aten::__not__", "aten::gt", "aten::Bool", "aten::ne") and _tests_text(
        node.inputsAt(0)
    )


def _returned_words(value: Value) -> list[tuple[str, ...]]:
    """Return the stored lists of text in an output, unless their field calls them something other than classes."""
    node, stored = value.node(), jit.constant(value)
    if isinstance(stored, list | tuple) and all(isinstance(each, str) for each in stored):
        return [tuple(stored)]
    parts = list(node.inputs()) if node.kind() == "prim::TupleConstruct" else []
    keys = re.findall(r"(\w+) : ", value.type().str()) or ["names"] * len(parts)
    named = (
        part for key, part in zip(keys, parts, strict=False) if key == "names" or NAMES_CLASSES.search(key)
    )
    return [words for part in named for words in _returned_words(part)]


def _leaves(graph: Graph, value: Value, name: str) -> list[tuple[str, Value]]:
    """Return the tensors in an output, which may be a tuple, list or dict, each with a name."""
    kind, node = value.type().kind(), value.node()
    parts: list[tuple[Any, Value]] = []
    if kind == "TensorType":
        return [(name, value)]
    if kind == "TupleType":
        built = node.kind() == "prim::TupleConstruct"
        inner = (
            node.inputs()
            if built
            else jit.add(graph, "prim::TupleUnpack", [value], *value.type().elements()).outputs()
        )
        parts = list(enumerate(inner))
    elif kind == "ListType" and node.kind() == "prim::ListConstruct":
        appended = [use.user.inputsAt(1) for use in value.uses() if use.user.kind() == "aten::append"]
        parts = list(enumerate([*node.inputs(), *appended]))
    elif kind == "DictType":
        inputs = list(node.inputs()) if node.kind() == "prim::DictConstruct" else []
        stores = [use.user for use in value.uses() if use.user.kind() == "aten::_set_item"]
        pairs = [*zip(inputs[::2], inputs[1::2], strict=True), *(list(each.inputs())[1:] for each in stores)]
        parts = [(jit.constant(key), each) for key, each in pairs]
    visible = [(key, each) for key, each in parts if not jit.enclosing(each.node())]
    found = [leaf for key, each in visible for leaf in _leaves(graph, each, f"{name}.{key}".lstrip("."))]
    if not found and not name:
        raise McdcliError(
            f"The model returns {value.type()}, with no tensor of scores; export a wrapper that returns one."
        )
    return found
