"""Load a torch.export (.pt2) file as a flat graph, translating it node by node."""

import operator
from pathlib import Path
from typing import Any

import torch

from mcdcli.errors import McdcliError
from mcdcli.models.choices import input_refusal
from mcdcli.models.naming import NAMES_CLASSES, table_labels
from mcdcli.models.survey import last_line
from mcdcli.models.torch import jit
from mcdcli.models.torch.dropout import shield_dropout
from mcdcli.models.torch.flat import FlatModel
from mcdcli.models.torch.jit import Graph, Value
from mcdcli.records import InputSpec

_CHECKS = ("aten::_assert", "aten::sym_constrain_range")  # they would pin the example's batch size
_SIZE_ARITHMETIC = {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.floordiv: "floordiv",
    operator.mod: "remainder",
    operator.neg: "neg",
    operator.truediv: "div",
    operator.pow: "pow",
}
_MEMORY_FORMATS = (
    torch.contiguous_format,
    torch.preserve_format,
    torch.channels_last,
    torch.channels_last_3d,
)


def load_exported(path: Path) -> FlatModel:
    program = _load(path)
    stored = {**program.state_dict, **program.constants}
    graph, inputs, data = jit.new_graph(), [], []
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        example = node.meta.get("val")
        if spec.target in stored:
            inputs.append(stored[spec.target].detach())
        elif torch.is_tensor(example) and node.users:
            data.append(node)
            inputs.append(graph.addInput().setType(jit.TENSOR))
        else:
            inputs.append(None if torch.is_tensor(example) else example)
    if not data:
        raise McdcliError(f"The output of {path} depends on no tensor that it is given; export it again.")
    for node in data:
        if not node.meta["val"].dim():
            raise input_refusal(node.name, "one number for a whole batch")
    results = _translate(graph, program.graph_module, inputs)
    specs = program.graph_signature.output_specs
    results = [each for each, spec in zip(results, specs, strict=True) if spec.kind.name == "USER_OUTPUT"]
    paths = jit.output_paths(len(results), program.call_spec.out_spec)
    returned = {
        ".".join(str(part).strip(".[]'") for part in keys) or "output": value
        for keys, value in zip(paths, results, strict=True)
    }
    named = {name: value for name, value in returned.items() if jit.is_value(value)}
    jit.set_outputs(graph, list(named.values()))
    shield_dropout(graph)
    jit.fold_constants(graph)
    examples = [node.meta["val"] for node in data]
    shapes = [tuple(size if isinstance(size, int) else None for size in each.shape) for each in examples]
    described = [
        InputSpec(shape[1:], str(each.dtype).removeprefix("torch."))
        for shape, each in zip(shapes, examples, strict=True)
    ]
    names = {each.data_ptr(): name.rpartition(".")[0] or name for name, each in program.state_dict.items()}
    return FlatModel(
        graph,
        [node.name for node in data],
        list(named),
        described,
        shapes[0][0],
        names,
        recorded=True,
        lists=_lists(returned),
    )


def _lists(returned: dict[str, Any]) -> tuple[tuple[str, ...], ...]:
    """The stored outputs that name the classes."""
    named = (
        value for name, value in returned.items() if NAMES_CLASSES.search(name) and torch.is_tensor(value)
    )
    return tuple(table_labels(each.flatten().tolist()) for each in named if not each.is_floating_point())


def _load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise McdcliError(
            f"torch cannot load {path} ({last_line(error)}); export it again on the CPU, "
            f"with standard operators and torch {torch.__version__.partition('+')[0]}."
        ) from error


def _translate(graph: Graph, module: Any, inputs: list[Any]) -> list[Any]:
    """Append an FX module's nodes to the graph, and return its outputs."""
    known: dict[Any, Any] = {}
    waiting = iter(inputs)
    for node in module.graph.nodes:
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
        if node.op == "placeholder":
            known[node] = next(waiting)
        elif node.op == "get_attr":
            known[node] = operator.attrgetter(node.target)(module)
        elif node.op == "output":
            return list(args[0])
        else:
            known[node] = _call(graph, node, args, kwargs)
    return []


def _call(graph: Graph, node: Any, args: Any, kwargs: Any) -> Any:
    target, example, schema = node.target, node.meta.get("val"), jit.schema_of(node.target)
    if target is operator.getitem:
        whole, index = args
        return whole[index] if isinstance(whole, list) else jit.tensor_op(graph, "aten::__getitem__", *args)
    if isinstance(example, torch.SymBool | bool) and schema is None:
        return None  # feeds a check
    if target in _SIZE_ARITHMETIC and None not in args:
        return graph.insert(f"aten::{_SIZE_ARITHMETIC[target]}", [_value(graph, each, None) for each in args])
    if getattr(target, "__name__", "") == "wrap_with_set_grad_enabled":
        return _translate(graph, args[1], list(args[2:]))
    if getattr(target, "__name__", "") == "wrap_with_autocast":
        return _translate(graph, args[4], list(args[5:]))
    if schema is None:
        raise McdcliError(
            f"The model uses {target}, which mcdcli cannot edit in a .pt2 file; export it to ONNX."
        )
    if schema.name.startswith(_CHECKS):
        return None
    results = _operator(graph, schema, args, kwargs)
    if "dropout" in str(schema):
        scopes = list(node.meta.get("nn_module_stack", {}).values())
        results[0].node().s_("mcdcli_name", (scopes[-1][0] if scopes else "") or node.name)
    return results[0] if len(schema.returns) == 1 else results


def _operator(graph: Graph, schema: Any, args: Any, kwargs: Any) -> list[Value]:
    given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | dict(kwargs)
    if schema.name.startswith("aten::_native_batch_norm") and "running_mean" in given:
        # One spelling for BatchNorm, whichever way the export decomposed it.
        stored = [given[name] for name in ("input", "weight", "bias", "running_mean", "running_var")]
        return [
            jit.tensor_op(graph, "aten::batch_norm", *stored, False, 0.0, given["eps"], False),
            *[None] * 4,
        ]
    values = [_value(graph, given.get(each.name, each.default_value), each.type) for each in schema.arguments]
    kind = schema.name.replace("aten::sym_", "aten::")
    return list(jit.add(graph, kind, values, *(each.type for each in schema.returns)).outputs())


def _value(graph: Graph, given: Any, wanted: Any) -> Value:
    if jit.is_value(given):
        return given
    if wanted is not None and wanted.kind() == "OptionalType":
        wanted = wanted.getElementType()
    if isinstance(given, list | tuple):
        parts = [_value(graph, each, wanted.getElementType()) for each in given]
        return jit.add(graph, "prim::ListConstruct", parts, wanted).output()
    if isinstance(given, torch.memory_format):
        given = _MEMORY_FORMATS.index(given)
    elif isinstance(given, int) and wanted is not None and wanted.kind() == "FloatType":
        given = float(given)
    return graph.insertConstant(given)
