"""A read-only view of a graph, in terms that ONNX and torch share. Each format has one adapter.

A view is a snapshot: take a new one after editing the graph.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

from mcdcli.models.description import Layer, Output
from mcdcli.models.graph.marks import number_repeats
from mcdcli.types import Array, Cut, InputSpec, Part

# The last steps of a graph as a function, from one value to some of the outputs.
Tail: TypeAlias = Callable[[Array], Sequence[Array]]
Stop: TypeAlias = Callable[["Value"], bool]

ACTIVATIONS = ("softmax", "log-softmax", "sigmoid", "log-sigmoid")


class Role(Enum):
    """What an operator does to its data. Each adapter has a table of the operators that have each role."""

    COPIES = auto()  # changes at most the type
    RESHAPES = auto()  # changes only the axes
    KEEPS_ALL_VALUES = auto()  # moves values about, and drops none
    KEEPS_RANGE = auto()  # probabilities stay probabilities
    KEEPS_COLUMNS = auto()  # each column stays in its place, and so keeps its class
    KEEPS_LABELS = auto()  # an index or a label stays the same
    HAS_WEIGHTS = auto()  # a linear, convolutional or recurrent layer


def roles_of(operator: str, table: Mapping[Role, Collection[str]]) -> frozenset[Role]:
    return frozenset(role for role, operators in table.items() if operator in operators)


@dataclass(eq=False, repr=False)
class Value:
    """A value in a graph, with the operator that computes it.

    Operators that the analysis tells apart have a neutral name: one of `ACTIVATIONS`, or identity, concat,
    choice (between its operands), select, exp, log, neg, add, sub, rsub, mul, div, round, gt, ge, lt, le, argmax,
    argmin, argsort, max, amax, topk, sort, zipmap or "softmax classifier". Others keep their format's name.
    """

    native: Any = None  # the format's own value
    op: str = ""  # empty where no operator computes it
    roles: frozenset[Role] = frozenset()
    operands: list["Value"] = field(default_factory=list)
    siblings: list["Value"] = field(default_factory=list)  # all of its operator's results
    nested: bool = False  # it lies in a branch or a loop
    # The values whose numbers its operator reads; a use of a shape alone does not count.
    sources: list["Value"] = field(default_factory=list)
    # Those that reach it later, by an edit in place or round a loop.
    later_sources: list["Value"] = field(default_factory=list)

    @property
    def index(self) -> int:
        """Return its place among its operator's results."""
        return self.siblings.index(self)

    def has(self, role: Role) -> bool:
        return role in self.roles

    def operand(self, at: int = 0) -> "Value":
        return self.operands[at] if at < len(self.operands) else ABSENT

    def past_identities(self) -> "Value":
        return self.operand().past_identities() if self.op == "identity" else self


ABSENT = Value()  # an optional operand that was left out


class WeightLayer(NamedTuple):
    """A linear, convolutional or recurrent operator."""

    node: Any  # the format's own
    data: Value
    weights: Value
    results: list[Value]


class Lookup(NamedTuple):
    """A choice among stored labels."""

    table: dict[str, str]
    key: Value


class GraphView(ABC):
    """A graph's values, and questions about them."""

    inputs: list[Value]
    outputs: list[Value]
    values: list[Value]  # the operators' results, in the graph's order
    by_name: dict[str, Value]  # the same, by the names that survive copying the graph
    returned_lists: Sequence[tuple[str, ...]] = ()  # of labels, that the model returns beside its outputs
    _known: dict[Any, Value]  # the results, and the inputs, weights and loop variables too

    def ancestors(self, values: Iterable[Value], stop: Stop | None = None) -> set[Value]:
        """Return these values and all that they come from, without crossing the operators that `stop` picks."""
        return _reachable(values, lambda value: _sources(value, stop))

    def descendants(self, values: Iterable[Value], stop: Stop | None = None) -> set[Value]:
        """Return these values and all that comes from them, without crossing the operators that `stop` picks."""
        users = defaultdict(list)
        for value in self._known.values():
            for source in _sources(value, stop):
                users[source].append(value)
        return _reachable(values, users.__getitem__)

    def find_layers(
        self, needed: set[Value], sites: Collection[Value] = ()
    ) -> tuple[list[Layer], list[WeightLayer]]:
        """Return the layers that apply stored weights to data and give a `needed` value, and their operators."""
        data = self.descendants(self.inputs)
        found = [
            each
            for each in self.weight_layers()
            if not needed.isdisjoint(each.results) and each.data in data and each.weights not in data
        ]
        before_another = self.ancestors(each.data for each in found)
        described = [self.describe_layer(each) for each in found]
        names = number_repeats([layer.name for layer in described])
        layers = [
            replace(
                layer,
                name=name,
                last=before_another.isdisjoint(each.results),
                after_dropout=each.data in sites,
            )
            for layer, name, each in zip(described, names, found, strict=True)
        ]
        return layers, found

    def with_traced_parts(self, spec: InputSpec, source: Value) -> InputSpec:
        """Return an input's spec with `imputes`, `imputed` and `lookups` filled in."""
        checked = [self._part_of(source, value) for value in self.gap_checks(source)]
        parts = tuple(part for part in checked if part is not None)
        looked_up = ((self._part_of(source, codes), length) for codes, length in self.embeddings())
        return replace(
            spec,
            imputes=bool(checked),
            imputed=parts if len(parts) == len(checked) else (),
            lookups=tuple((part, length) for part, length in looked_up if part is not None),
        )

    def _part_of(self, source: Value, value: Value) -> Part | None:
        """Return the part of an input that a value is, or None if the graph did more than cut it out."""
        part: Part = ()
        while not self.is_edited(value):
            if value is source:
                return part
            if value.has(Role.COPIES) or (value.has(Role.RESHAPES) and not part):
                value = value.operand()
            elif found := self.cut(value):
                value, part = found[0], (found[1], *part)
            else:
                break
        return None

    # What each format answers.

    @abstractmethod
    def constant(self, value: Value) -> Any:
        """Return what the file stores for a value, or None if it is computed."""

    @abstractmethod
    def number(self, value: Value) -> float | None:
        """Return a constant that is one number."""

    @abstractmethod
    def declared_outputs(self) -> list[Output]:
        """Return each output's name, its shape if known, and whether it holds real numbers."""

    @abstractmethod
    def weight_layers(self) -> list[WeightLayer]:
        """Return the operators with weights that dropout could be put before, in order."""

    @abstractmethod
    def describe_layer(self, layer: WeightLayer) -> Layer:
        """Return a layer's name, kind and sizes."""

    @abstractmethod
    def cut(self, value: Value) -> tuple[Value, Cut] | None:
        """Return the tensor that a value is a fixed slice or selection of, and that cut."""

    @abstractmethod
    def embeddings(self) -> list[tuple[Value, int]]:
        """Return the codes that each stored table of embeddings is indexed with, and the table's length."""

    @abstractmethod
    def gap_checks(self, source: Value) -> list[Value]:
        """Return the values that are tested for NaN between an input and the first weight layers."""

    @abstractmethod
    def lookup(self, value: Value) -> Lookup | None:
        """Return the stored whole numbers or words that a value is picked from, and what picks it."""

    @abstractmethod
    def lookup_results(self) -> list[Value]:
        """Return the results of lookups, which may be labels even if they are no outputs."""

    @abstractmethod
    def stored_labels(self, value: Value) -> tuple[str, ...]:
        """Return a constant list of whole numbers or words, or nothing."""

    @abstractmethod
    def tail(self, start: Value, *ends: Value) -> Tail | None:
        """Return a function from `start` to these outputs, or None if they need more than that value."""

    def is_edited(self, value: Value) -> bool:
        """Return whether a value takes part in an edit in place."""
        return False

    def own_classes(self, value: Value) -> tuple[str, ...]:
        """Return the class names that a value's operator carries, as scikit-learn's classifiers do."""
        return ()


def _sources(value: Value, stop: Stop | None) -> list[Value]:
    return value.later_sources if stop and stop(value) else value.sources + value.later_sources


def _reachable(starts: Iterable[Value], neighbours: Callable[[Value], list[Value]]) -> set[Value]:
    found, waiting = set(), list(starts)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += neighbours(value)
    return found
