"""Which parts of an input a graph tests for gaps, and which it looks up in tables of embeddings."""

from dataclasses import replace

from mcdcli.models.graph.view import GraphView, Role, Value
from mcdcli.types import InputSpec, Part


def with_traced_parts(spec: InputSpec, view: GraphView, source: Value) -> InputSpec:
    """Return an input's spec with `imputes`, `imputed` and `lookups` filled in."""
    checked = [_part_of(view, source, value) for value in view.gap_checks(source)]
    parts = tuple(part for part in checked if part is not None)
    looked_up = ((_part_of(view, source, codes), length) for codes, length in view.embeddings())
    return replace(
        spec,
        imputes=bool(checked),
        imputed=parts if len(parts) == len(checked) else (),
        lookups=tuple((part, length) for part, length in looked_up if part is not None),
    )


def _part_of(view: GraphView, source: Value, value: Value) -> Part | None:
    """Return the part of an input that a value is, or None if the graph did more than cut it out."""
    part: Part = ()
    while not view.is_edited(value):
        if value is source:
            return part
        if value.has(Role.COPIES) or (value.has(Role.RESHAPES) and not part):
            value = value.operand()
        elif found := view.cut(value):
            value, part = found[0], (found[1], *part)
        else:
            break
    return None
