"""Load a torch.export (.pt2) file as a flat graph, translating it node by node."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from mcdcli.errors import McdcliError
from mcdcli.models.calls import last_line
from mcdcli.models.messages import Inactive, input_refusal
from mcdcli.models.naming import NAMES_CLASSES, table_labels
from mcdcli.models.torch import jit
from mcdcli.models.torch.dropout import is_random, shield_dropout
from mcdcli.models.torch.flat import FlatModel
from mcdcli.models.torch.jit import Graph, Value
from mcdcli.models.torch.operators import check_operator
from mcdcli.models.torch.pt2_archive import DTYPES, Stored, read_program
from mcdcli.models.torch.stochastic_depth import unrecorded_paths
from mcdcli.types import InputSpec

Json = dict[str, Any]

_CHECKS = ("aten::_assert", "aten::sym_constrain_range")  # they would pin the example's batch size
_SIZE_ARITHMETIC = {
    **{f"_operator.{name}": name for name in ("add", "sub", "mul", "floordiv", "neg", "pow")},
    "_operator.mod": "remainder",
    "_operator.truediv": "div",
}
# Where each has the graph that it runs; that graph's inputs follow.
_WRAPPERS = {
    "torch.ops.higher_order.wrap_with_set_grad_enabled": 1,
    "torch.ops.higher_order.wrap_with_autocast": 4,
}
# From the numbers of the file's schema to those of TorchScript.
_MEMORY_FORMATS = {1: 0, 2: 2, 3: 3, 4: 1}
_LAYOUTS = {7: 0}
_STORED_AS = ("parameter_name", "buffer_name", "tensor_constant_name")


def load_exported(path: Path) -> FlatModel:
    try:
        return _flat_model(path, *read_program(path))
    except (McdcliError, MemoryError):
        raise
    except Exception as error:  # a damaged file fails in many ways
        raise McdcliError(
            f"Cannot load {path} ({type(error).__name__}: {last_line(error)}); copy it again, or export it again "
            f"with standard operators and torch {torch.__version__.partition('+')[0]}."
        ) from error


def _flat_model(path: Path, module: Json, state: Stored, constants: Stored) -> FlatModel:
    source, signature, stored = module["graph"], module["signature"], state | constants
    used = {*_names([each["arg"] for node in source["nodes"] for each in node["inputs"]])}
    used.update(_names(source["outputs"]))
    graph, inputs, data = jit.new_graph(), [], {}
    for given, spec in zip(source["inputs"], signature["input_specs"], strict=True):
        (facts,), name = spec.values(), next(_names(given), None)
        if key := next((facts[each] for each in _STORED_AS if each in facts), None):
            inputs.append(stored[key])
        elif "as_tensor" in given and name in used:
            data[name] = source["tensor_values"][name]
            inputs.append(graph.addInput().setType(jit.TENSOR))
        elif "as_sym_int" in given and name in used:
            raise input_refusal(str(name), "one number for a whole batch")
        else:
            inputs.append(None)  # the nodes hold a constant argument themselves
    if not data:
        raise McdcliError(f"The output of {path} depends on no tensor that it is given; export it again.")
    for name, example in data.items():
        if not example["sizes"]:
            raise input_refusal(name, "one number for a whole batch")
    results = zip(_translate(path, graph, source, inputs), signature["output_specs"], strict=True)
    _, tree = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])
    places = (
        ".".join(keys) or "output" for keys in _paths(tree, module.get("treespec_namedtuple_fields", {}))
    )
    returned = dict(zip(places, (each for each, spec in results if "user_output" in spec), strict=True))
    named = {name: value for name, value in returned.items() if jit.is_value(value)}
    jit.set_outputs(graph, list(named.values()))
    shield_dropout(graph)
    jit.fold_constants(graph)
    shapes = [tuple(map(_size, each["sizes"])) for each in data.values()]
    described = [
        InputSpec(shape[1:], str(DTYPES[each["dtype"]]).removeprefix("torch."))
        for shape, each in zip(shapes, data.values(), strict=True)
    ]
    return FlatModel(
        graph,
        list(data),
        list(named),
        described,
        shapes[0][0],
        {each.data_ptr(): name.rpartition(".")[0] or name for name, each in state.items()},
        recorded=True,
        inactive=_idle_paths(module, graph),
        lists=_lists(returned),
    )


def _idle_paths(module: Json, graph: Graph) -> list[Inactive]:
    """Return a note on stochastic depth that was off in the export.

    An idle module leaves only its name. timm also calls an nn.Identity `drop_path`, so only torchvision's tells.
    """
    names = [each["fqn"] for each in module["module_call_graph"] if each["fqn"].endswith("stochastic_depth")]
    return [] if any(map(is_random, jit.nodes(graph))) else unrecorded_paths(names)


def _size(size: Json) -> int | None:
    """Return a size, or None where it is free."""
    if "as_int" in size:
        return int(size["as_int"])
    fixed = re.fullmatch(r"(?:Integer\()?(\d+)\)?", size["as_expr"]["expr_str"])
    return int(fixed[1]) if fixed else None


def _paths(tree: Json, tuples: Json) -> Iterator[tuple[str, ...]]:
    """Yield where each of the flat outputs stood in what the model returned."""
    if tree["type"] is None:
        yield ()
        return
    children, keys = tree["children_spec"], tree["context"]
    if tree["type"] == "collections.namedtuple":
        keys = tuples.get(keys, {}).get("field_names")
    else:
        keys = keys["dict_context"] if isinstance(keys, dict) else json.loads(keys)
    if isinstance(keys, list) and keys and isinstance(keys[0], list):
        keys = keys[0]  # a dataclass: its fields, then the empty ones
    if not isinstance(keys, list) or len(keys) != len(children):
        keys = range(len(children))
    for key, child in zip(keys, children, strict=True):
        yield from ((str(key), *rest) for rest in _paths(child, tuples))


def _lists(returned: dict[str, Any]) -> tuple[tuple[str, ...], ...]:
    """Return the stored outputs that name the classes."""
    named = (
        value for name, value in returned.items() if NAMES_CLASSES.search(name) and torch.is_tensor(value)
    )
    return tuple(table_labels(each.flatten().tolist()) for each in named if not each.is_floating_point())


def _translate(path: Path, graph: Graph, source: Json, inputs: list[Any]) -> list[Any]:
    """Append a serialised graph's nodes to the graph, and return its outputs."""
    known = {
        name: value for given, value in zip(source["inputs"], inputs, strict=True) for name in _names(given)
    }
    for node in source["nodes"]:
        results = _call(path, graph, node, [_argument(each["arg"], known) for each in node["inputs"]])
        outputs = node["outputs"]
        if node["target"] in _WRAPPERS and len(outputs) == 1 and "as_tensors" in outputs[0]:
            results = [results]
        for output, result in zip(outputs, results, strict=False):
            names = list(_names(output))
            if not isinstance(next(iter(output.values())), list):
                known.update(dict.fromkeys(names, result))
            elif isinstance(result, list):
                known.update(zip(names, result, strict=True))
            else:
                known |= {
                    name: jit.tensor_op(graph, "aten::__getitem__", result, at)
                    for at, name in enumerate(names)
                }
    return [_argument(each, known) for each in source["outputs"]]


def _names(argument: Any) -> Iterator[str]:
    """Yield the names of the values that an argument refers to."""
    if isinstance(argument, list):
        for each in argument:
            yield from _names(each)
    elif isinstance(argument, dict) and "as_graph" not in argument:
        name = argument.get("name") or argument.get("as_name")
        yield from [name] if name else _names(list(argument.values()))


def _argument(argument: Any, known: Json) -> Any:
    """Return a graph's value or a Python one, from a union such as {"as_ints": [1, 2]}."""
    if isinstance(argument, list):
        return [_argument(each, known) for each in argument]
    if not isinstance(argument, dict):
        return argument
    ((kind, value),) = argument.items()
    match kind:
        case "name" | "as_name":
            return known[value]
        case "as_none":
            return None
        case "as_graph":
            return value["graph"]
        case "as_device":
            return torch.device("cpu")  # the whole graph is moved later
        case "as_scalar_type":
            return DTYPES[value]
        case "as_memory_format":
            return _MEMORY_FORMATS[value]
        case "as_layout":
            return _LAYOUTS[value]
        case "as_complex":
            return complex(value["real"], value["imag"])
        case "as_float":
            return float(value)  # JSON has infinity as a word
        case "as_floats":
            return list(map(float, value))
    return _argument(value, known)


def _call(path: Path, graph: Graph, node: Json, args: list[Any]) -> list[Any]:
    target = node["target"]
    if target in _WRAPPERS:
        return _translate(path, graph, args[_WRAPPERS[target]], args[_WRAPPERS[target] + 1 :])
    if target in _SIZE_ARITHMETIC and None not in args:
        return [
            graph.insert(f"aten::{_SIZE_ARITHMETIC[target]}", [_value(graph, each, None) for each in args])
        ]
    schema = _schema(path, target)
    if schema is None and any("as_sym_bool" in each or "as_bool" in each for each in node["outputs"]):
        return [None]  # feeds a check
    if schema is None:
        raise McdcliError(
            f"The model uses {target}, which mcdcli cannot edit in a .pt2 file; export it to ONNX."
        )
    if schema.name.startswith(_CHECKS) or schema.name == "aten::_print":
        return [None]
    results = _operator(
        graph, schema, {each["name"]: arg for each, arg in zip(node["inputs"], args, strict=True)}
    )
    if "dropout" in str(schema):
        results[0].node().s_(
            "mcdcli_name", _module_of(node) or node.get("name") or next(_names(node["outputs"]))
        )
    return results


def _schema(path: Path, target: str) -> Any:
    """Return the schema of one of torch's operators, or None for anything else that a graph calls."""
    if not (named := re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)\.(\w+)", target)):
        return None
    namespace, name, overload = named.groups()
    check_operator(path, namespace, name)
    if namespace == "torchvision":
        import torchvision  # noqa: F401 (registers its operators)
    return jit.schema_of(f"{namespace}::{name}", overload)


def _module_of(node: Json) -> str:
    """Return the path of the innermost module, from entries of the form `key,path,type`."""
    innermost = node["metadata"].get("nn_module_stack", "").rpartition(";")[2]
    parts = re.split(r",(?![^\[(]*[\])])", innermost)  # a comma in brackets belongs to a name
    return str(parts[1]) if len(parts) > 2 else ""


def _operator(graph: Graph, schema: Any, given: Json) -> list[Value]:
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
    if isinstance(given, int) and wanted is not None and wanted.kind() == "FloatType":
        given = float(given)
    return graph.insertConstant(given)
