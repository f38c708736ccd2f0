"""The only file that calls torch's private graph functions, and questions about such graphs."""

import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch.utils import _pytree

Graph: TypeAlias = Any
Node: TypeAlias = Any
Value: TypeAlias = Any

SHAPE_ONLY = {
    "aten::size",
    "aten::dim",
    "aten::numel",
    "aten::len",
    "prim::dtype",
    "prim::device",
    "prim::layout",
    "prim::is_nested",
    "aten::__is__",
    "aten::__isnot__",
}
_EDITS = re.compile(
    r"\w+::(append|extend|insert|pop|_set_item|reverse|clear|update|Delete|__i(and|x?or)__|.*[^_]_)"
)


_numbers = itertools.count()

TENSOR, INT, FLOAT, BOOL = (
    getattr(torch._C, f"{name}Type").get() for name in ("Tensor", "Int", "Float", "Bool")
)


def new_graph() -> Graph:
    return torch._C.Graph()


def list_of(element: Any) -> Any:
    return torch._C.ListType(element)


def frozen_graph(module: Any) -> tuple[Graph, Any]:
    """Return `forward` with calls and weights inlined, and its `self`. Unlike torch.jit.freeze, this keeps dropout."""
    frozen = torch._C._freeze_module(module._c)
    return frozen._get_method("forward").graph.copy(), frozen


def has_forward(module: Any) -> bool:
    return bool(module._c._has_method("forward"))


def forward_arguments(module: Any) -> list[Any]:
    return list(module._c._get_method("forward").schema.arguments[1:])


def inlined_forward(module: Any) -> Graph:
    """Return the module's own `forward`, with its calls inlined. Edits to it reach `frozen_graph`."""
    graph = module._c._get_method("forward").graph
    torch._C._jit_pass_inline(graph)
    return graph


def class_name(module: Any) -> str:
    return str(module._type().qualified_name())


def schema_of(name: str, overload: str) -> Any:
    """Return the schema of a registered operator such as aten::add, or None."""
    wanted = "" if overload == "default" else overload
    return next(
        (each for each in torch._C._jit_get_schemas_for_operator(name) if each.overload_name == wanted), None
    )


def sources(archive: bytes) -> list[str]:
    """Return the code in a TorchScript file. torch's own reader finds it, since another might pick other members."""
    reader = torch._C.PyTorchFileReader(io.BytesIO(archive))
    if reader.has_record("model.json"):  # its code may lie in any member
        raise ValueError("it is in the format of torch 1.2")
    members = (
        reader.get_record(name) for name in reader.get_all_records() if name.lower().startswith("code/")
    )
    # Beside each source lies a pickle of its line numbers, whose first byte no compiler would take.
    return [each.decode(errors="replace") for each in members if not each.startswith(b"\x80")]


def fold_constants(graph: Graph) -> None:
    torch._C._jit_pass_constant_propagation(graph)


def drop_dead_code(graph: Graph) -> None:
    torch._C._jit_pass_dce_graph(graph)  # unlike _jit_pass_dce, it also removes unread in-place edits


def drop_notes_and_assertions(graph: Graph) -> None:
    """Remove our attributes and the assertions, which the ONNX exporter trips over.

    Assertions on shapes have passed in the probes.
    """
    for node in reversed(list(nodes(graph))):
        for name in [name for name in node.attributeNames() if name.startswith("mcdcli_")]:
            node.removeAttribute(name)
        if node.kind() == "prim::If" and not node.outputsSize() and not any(map(mutates, nodes_within(node))):
            node.destroy()


def fold_batch_norm(graph: Graph) -> None:
    torch._C._jit_pass_fold_frozen_conv_bn(graph)


def as_function(graph: Graph) -> Any:
    """Return a graph with one output, as a callable."""
    torch._C._jit_pass_lint(graph)
    return torch._C._create_function_from_graph("network", graph)


def nodes(block: Any) -> Iterator[Node]:
    """Yield every node, in order, with those in branches and loops."""
    for node in block.nodes():
        yield node
        yield from nodes_within(node)


def of_kind(graph: Graph, *kinds: str) -> list[Node]:
    """Return the nodes of these kinds, as a list, so that the graph may be edited meanwhile."""
    return [node for node in nodes(graph) if node.kind() in kinds]


def nodes_within(node: Node) -> Iterator[Node]:
    for block in node.blocks():
        yield from nodes(block)


def enclosing(node: Node) -> list[Node]:
    """Return the If and Loop nodes round a node, outermost first."""
    owner = node.owningBlock().owningNode()
    return [] if owner is None else [*enclosing(owner), owner]


def position(node: Node, name: str) -> int | None:
    """Return where an operator takes the argument that its schema calls `name`."""
    names = [each.name for each in torch._C.parse_schema(node.schema()).arguments]
    return names.index(name) if name in names else None


def argument(node: Node, name: str) -> Value | None:
    at = position(node, name)
    return None if at is None else node.inputsAt(at)


def is_value(thing: Any) -> bool:
    return isinstance(thing, torch._C.Value)


def constant(value: Value | None) -> Any:
    return value.toIValue() if value is not None and value.node().kind() == "prim::Constant" else None


def number(value: Value | None) -> float | None:
    """Return a constant that is one number; traces keep those as tensors."""
    found = constant(value)
    if isinstance(found, torch.Tensor):
        return float(found) if found.numel() == 1 else None
    return float(found) if isinstance(found, int | float) else None


def level(value: Value | None) -> float | None:
    """Return a constant that is one number, or a tensor filled with one."""
    found = constant(value)
    if isinstance(found, torch.Tensor) and found.numel() and bool((found == found.flatten()[0]).all()):
        return float(found.flatten()[0])
    return number(value)


def add(graph: Graph, kind: str, inputs: Sequence[Any], *types: Any) -> Node:
    """Insert a node at the graph's insertion point. Inputs that are no graph values become constants."""
    values = [each if is_value(each) else graph.insertConstant(each) for each in inputs]
    node = graph.insertNode(graph.create(kind, values, len(types)))
    for output, each in zip(node.outputs(), types, strict=True):
        output.setType(each)
    return node


def tensor_op(graph: Graph, kind: str, *inputs: Any) -> Value:
    return add(graph, kind, inputs, TENSOR).output()


def set_input(graph: Graph, node: Node, at: int | None, constant: Any) -> None:
    with graph.insert_point_guard(node):
        node.replaceInput(at, graph.insertConstant(constant))


def inline(graph: Graph, source: str, inputs: Sequence[Value]) -> list[Value]:
    """Insert the body of `def f(...)`, written in TorchScript, and return what it returns."""
    (result,) = graph.insertGraph(torch.jit.CompilationUnit(source).f.graph, list(inputs))
    return list(result.node().inputs()) if result.node().kind() == "prim::TupleConstruct" else [result]


def set_outputs(graph: Graph, values: Sequence[Value]) -> None:
    for _ in list(graph.outputs()):
        graph.eraseOutput(0)
    for value in values:
        graph.registerOutput(value)


def mutates(node: Node) -> bool:
    return bool(_EDITS.fullmatch(node.kind()))


def named(value: Value) -> str:
    """Give a value a name that no pass will change, and return it."""
    if not value.debugName().startswith("mcdcli_"):
        value.setDebugName(f"mcdcli_{next(_numbers)}")
    return str(value.debugName())


def values_by_name(graph: Graph) -> dict[str, Value]:
    return {value.debugName(): value for node in nodes(graph) for value in node.outputs()} | {
        value.debugName(): value for value in graph.inputs()
    }


def following(node: Node) -> Node:
    """Return the next node in the same block, or the block's return."""
    block = node.owningBlock()
    return next((each for each in block.nodes() if each.isAfter(node)), block.returnNode())


def tuple_of(graph: Graph, values: Sequence[Value]) -> Value:
    return add(
        graph, "prim::TupleConstruct", values, torch._C.TupleType([each.type() for each in values])
    ).output()


def is_fresh(value: Value) -> bool:
    """Return whether an operator's schema says that this result shares memory with none of its inputs."""
    node = value.node()
    if not node.kind().startswith("aten::") or node.schema() == "(no schema)":
        return False
    return all(each.alias_info is None for each in torch._C.parse_schema(node.schema()).returns)


def leaves(nested: Any) -> list[Any]:
    """Return what lies in nested tuples, dicts and the like, in the order of an export."""
    return list(_pytree.tree_leaves(nested))
