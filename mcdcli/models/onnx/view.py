"""The `GraphView` of an ONNX graph, and its tables of operators."""

from typing import Any

import numpy as np
import onnx_ir as ir

from mcdcli.models.description import Layer, Output
from mcdcli.models.graph.view import ABSENT, GraphView, Lookup, Role, Tail, Value, WeightLayer, roles_of
from mcdcli.models.naming import by_place, table_labels
from mcdcli.models.onnx import editing as edit
from mcdcli.models.onnx import layers
from mcdcli.models.onnx.runtime import open_session
from mcdcli.types import Array, Cut

_NEUTRAL_NAMES = {
    **{op: op.lower() for op in ("Identity", "Concat", "Exp", "Log", "Neg", "Add", "Sub", "Mul", "Div")},
    **{op: op.lower() for op in ("Round", "ArgMax", "ArgMin", "TopK", "ZipMap")},
    **dict.fromkeys(("Softmax", "QLinearSoftmax"), "softmax"),
    **dict.fromkeys(("Sigmoid", "QLinearSigmoid", "HardSigmoid"), "sigmoid"),
    "LogSoftmax": "log-softmax",
    "ReduceMax": "amax",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
}
_COPIES = ("Identity", "Cast")
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_QUANTISERS = ("QuantizeLinear", "DequantizeLinear")
_KEEPS_ALL_VALUES = (*_COPIES, *_RESHAPES, "Transpose", "CastLike")
_ROLES = {
    Role.COPIES: _COPIES,
    Role.RESHAPES: (*_RESHAPES, "Transpose"),
    Role.KEEPS_ALL_VALUES: _KEEPS_ALL_VALUES,
    Role.KEEPS_RANGE: (
        *(*_KEEPS_ALL_VALUES, *_QUANTISERS, "Resize", "Upsample", "Clip", "Slice", "Gather", "Split"),
        *("ReduceMean", "ReduceMax", "GlobalAveragePool", "GlobalMaxPool"),
    ),
    Role.KEEPS_COLUMNS: (
        *(*_COPIES, *_RESHAPES, *_QUANTISERS, "Add", "Sub", "Mul", "Div", "Neg", "Exp", "Log", "Clip"),
        *("Softmax", "LogSoftmax", "Sigmoid", "Normalizer", "LpNormalization"),
    ),
    Role.KEEPS_LABELS: (*_COPIES, *_RESHAPES, "Gather", "Slice"),
    Role.HAS_WEIGHTS: tuple(layers.OPERATORS),
}
_LOOKUPS = ("ArrayFeatureExtractor", "Gather", "GatherElements", "GatherND")
_ENCODERS = ("LabelEncoder", "CategoryMapper")
_CLASS_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
_TAIL_INPUT = "mcdcli_logits"


class OnnxView(GraphView):
    def __init__(self, model: ir.Model) -> None:
        self._model, self._graph = model, model.graph
        self._known: dict[ir.Value, Value] = {}
        self.values = [value for node in model.graph.all_nodes() for value in self._results_of(node)]
        self.by_name = {value.native.name: value for value in self.values}
        self.inputs = [self[each] for each in model.graph.inputs]
        self.outputs = [_unzipped(self[each]) for each in model.graph.outputs]

    def __getitem__(self, native: ir.Value | None) -> Value:
        if native is None:
            return ABSENT
        if native not in self._known:
            self._known[native] = Value(native)
        return self._known[native]

    def _results_of(self, node: ir.Node) -> list[Value]:
        results, operands = [self[each] for each in node.outputs], [self[each] for each in node.inputs]
        sources = [] if node.op_type in edit.SHAPE_ONLY else [self[each] for each in edit.inputs_of(node)]
        op = _NEUTRAL_NAMES.get(node.op_type, node.op_type)
        if op == "LinearClassifier" and node.attributes.get_string("post_transform") == "SOFTMAX":
            op = "softmax classifier"
        roles = roles_of(node.op_type, _ROLES)
        for value in results:
            value.op, value.roles, value.nested = op, roles, node.graph is not self._graph
            value.operands, value.siblings, value.sources = operands, results, sources
        return results

    def constant(self, value: Value) -> Array | None:
        return edit.constant(value.native)

    def number(self, value: Value) -> float | None:
        stored = self.constant(value)
        return float(stored.item()) if stored is not None and stored.size == 1 else None

    def declared_outputs(self) -> list[Output]:
        return [
            Output(declared.name or "", edit.declared_shape(declared), _is_real(value.native))
            for declared, value in zip(self._graph.outputs, self.outputs, strict=True)
        ]

    def weight_layers(self) -> list[WeightLayer]:
        return [
            WeightLayer(
                node, self[node.inputs[0]], self[layers.weights_of(node)], self[node.outputs[0]].siblings
            )
            for node in self._graph
            if layers.is_layer(node)
        ]

    def describe_layer(self, layer: WeightLayer) -> Layer:
        return layers.describe_layer(layer.node)

    def cut(self, value: Value) -> tuple[Value, Cut] | None:
        if value.op not in ("Gather", "ArrayFeatureExtractor", "Slice", "Split"):
            return None
        stored = [self._indices(each) for each in value.operands[1:]]
        if any(each is None or each.ndim > 1 for each in stored):
            return None
        axis = _attributes(value).get_int("axis", -1 if value.op == "ArrayFeatureExtractor" else 0)
        match value.op, [each.tolist() for each in stored if each is not None]:
            case "Gather" | "ArrayFeatureExtractor", [picks]:
                return value.operand(), (axis, tuple(picks) if isinstance(picks, list) else picks)
            case "Slice", [[start], [stop], [along]] | [[start], [stop], [along], [1]]:
                return value.operand(), (along, start, stop)
            case "Split", [sizes]:
                return value.operand(), (axis, sum(sizes[: value.index]), sum(sizes[: value.index + 1]))
        return None

    def _indices(self, value: Value) -> Array | None:
        """Return stored indices. Without constant folding, torch stores scalars and gives each an axis."""
        if value.op == "Unsqueeze":
            return None if (bound := self.constant(value.operand())) is None else bound[None]
        return self.constant(value)

    def embeddings(self) -> list[tuple[Value, int]]:
        gathers = (each for each in self.values if each.op == "Gather" and not each.nested)
        return [
            (each.operand(1), len(table))
            for each in gathers
            if _attributes(each).get_int("axis", 0) == 0
            and (table := self.constant(each.operand())) is not None
        ]

    def gap_checks(self, source: Value) -> list[Value]:
        found, seen, waiting = [], set(), [source.native]
        while waiting:
            for node, _ in waiting.pop().uses():
                if node in seen or node.op_type in layers.OPERATORS or node.op_type in edit.SHAPE_ONLY:
                    continue
                seen.add(node)
                waiting += node.outputs
                if _handles_gaps(node):
                    found.append(self[node.inputs[0]])
        return found

    def lookup(self, value: Value) -> Lookup | None:
        table = self._table(value)
        return Lookup(table, value.operands[0 if value.op == "Where" else -1]) if table else None

    def _table(self, value: Value) -> dict[str, str]:
        if value.op in _ENCODERS:
            keys = _listed(value, "keys_int64s", "keys_strings", "cats_int64s")
            labels = _listed(value, "values_strings", "values_int64s", "cats_strings", "classes_strings")
            return dict(zip(keys, labels, strict=False)) if keys else by_place(labels)
        if value.op == "Where":
            sides = [self.constant(value.operand(at)) for at in (2, 1)]
            entries = [each.item() for each in sides if each is not None and each.size == 1]
            return by_place(table_labels(entries)) if len(entries) == 2 else {}
        stored = self.constant(value.operand()) if value.op in _LOOKUPS else None
        if stored is None or stored.size != max(stored.shape, default=0):
            return {}
        return by_place(table_labels(stored.ravel().tolist()))

    def lookup_results(self) -> list[Value]:
        return [each for each in self.values if each.op in (*_LOOKUPS, *_ENCODERS) and not each.nested]

    def stored_labels(self, value: Value) -> tuple[str, ...]:
        stored = self.constant(value)
        return () if stored is None or stored.dtype.kind == "f" else table_labels(stored.ravel().tolist())

    def own_classes(self, value: Value) -> tuple[str, ...]:
        return _listed(value, *_CLASS_LISTS) if value.op else ()

    def tail(self, start: Value, *ends: Value) -> Tail | None:
        dtype: Any = np.float64 if edit.is_double(start.native) else np.float32
        if self.own_classes(start) and start.index == 0:  # a classifier node's label
            dtype = object if "classlabels_strings" in _attributes(start) else np.int64
        model = self._model.clone()
        graph, known = model.graph, edit.values_by_name(model.graph)
        outputs = [edit.add_node(graph, "Identity", [known[each.native.name]]) for each in ends]
        graph.inputs.clear()
        edit.redirect(known[start.native.name], edit.add_input(graph, _TAIL_INPUT, dtype, None))
        try:
            edit.prune(graph, outputs)
            for node in graph:
                for value in node.outputs:
                    value.shape = None
            session = open_session(edit.serialised(model), optimise=False)
        except Exception:  # it needs more than that value; ORT's errors share no base class
            return None
        return lambda given: session.run(None, {_TAIL_INPUT: given.astype(dtype)})


def _unzipped(output: Value) -> Value:
    """Return the tensor behind an output that is a ZipMap's list of mappings."""
    source = output.past_identities()
    return source.operand() if source.op == "zipmap" else output


def _is_real(value: ir.Value) -> bool:
    return value.type is None or (
        isinstance(value.type, ir.TensorType) and value.type.dtype.is_floating_point()
    )


def _attributes(value: Value) -> Any:
    return value.native.producer().attributes


def _listed(value: Value, *names: str) -> tuple[str, ...]:
    """Return the first of these attributes that a value's node has, as labels."""
    attributes = _attributes(value)
    return next((table_labels(attributes[name].value) for name in names if name in attributes), ())


def _handles_gaps(node: ir.Node) -> bool:
    if node.op_type == "Imputer":
        return bool(np.isnan(node.attributes.get_float("replaced_value_float", 0.0)))
    compares_itself = node.op_type == "Equal" and node.inputs[0] is node.inputs[1]
    return compares_itself or node.op_type == "IsNaN" or node.op_type.startswith("TreeEnsemble")
