"""Which of a table's columns are the features, and which of those each of the model's inputs takes."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mcdcli.errors import UsageError
from mcdcli.inputs.encoding.binder import bind
from mcdcli.inputs.encoding.options import InputOptions
from mcdcli.inputs.encoding.pixels import spelled
from mcdcli.inputs.encoding.shapes import channels_move, row_requirement, row_shape
from mcdcli.inputs.tables.columns import Columns, is_glob, list_shape, listed
from mcdcli.inputs.tables.features import count_misfit, find_features
from mcdcli.inputs.tables.table import Table
from mcdcli.inputs.text.roles import looks_like_text
from mcdcli.settings import Settings
from mcdcli.types import STRING, InputSpec


class FeatureNames(NamedTuple):
    features: Sequence[str]  # none, where the table is to show them
    by: str  # for messages
    from_scaler: bool = False  # which may name only some of them


@dataclass(frozen=True)
class ColumnMatch:
    places: tuple[int, ...]  # of the features in the table
    names: tuple[str, ...]  # as they were asked for, which is how a policy records them
    inputs: tuple[tuple[int, ...], ...]  # each input's columns, by their places among the features
    by_order: bool = False  # nothing but the table's own order says which is which


def match_columns(
    table: Table,
    specs: Sequence[InputSpec],
    spare: tuple[int, ...],
    named: FeatureNames,
    alone: bool,
    options: InputOptions,
    settings: Settings,
) -> ColumnMatch:
    """Find the columns of each input. `spare` are those with no other use; `alone`: the model has one input."""
    names, named_by = table.columns.expanded(named.features, spare), named.by
    if alone and not settings.input:
        match = _match_one_input(table, specs[0], spare, names, named_by, options, settings)
    else:
        named_places = find_features(table, names, named_by, spare, settings) if names else ()
        are_listed = bool(named_places) and not named.from_scaler
        parts = _TableColumns(table.columns, specs, spare, named_places, named_by, are_listed)
        match = _match_by_name(parts, options, settings)
    for spec, own in zip(specs, match.inputs, strict=True):
        _check_list_shape([table.columns.names[match.places[at]] for at in own], spec, options)
    return match


def _match_one_input(
    table: Table,
    spec: InputSpec,
    spare: tuple[int, ...],
    names: Sequence[str],
    named_by: str,
    options: InputOptions,
    settings: Settings,
) -> ColumnMatch:
    """Give a lone input all features; or its own column, where the table has others beside it."""
    if names and row_shape(len(names), spec, options) is None and not any(map(is_glob, names)):
        raise UsageError(
            f"{row_requirement(spec)}, but {named_by} names {len(names):,}: {listed(names)}. List exactly those "
            "that it was trained on."
        )
    places = find_features(table, names, named_by, spare, settings)
    if not names and (spec.dtype == STRING or row_shape(len(places), spec, options) is None):
        own = tuple(table.columns.for_input(spec.name))
        if own and row_shape(len(own), spec, options) is not None:
            return ColumnMatch(own, tuple(table.columns.names[at] for at in own), (tuple(range(len(own))),))
    if row_shape(len(places), spec, options) is None:
        raise UsageError(count_misfit(row_requirement(spec), table, places) + _text_hint([spec]))
    found = tuple(names or (table.columns.names[at] for at in places))
    return ColumnMatch(places, found, (tuple(range(len(places))),), by_order=not names and len(places) > 1)


@dataclass(frozen=True)
class _TableColumns:
    """A table's columns as the binder's `Parts`, by their places."""

    columns: Columns
    specs: Sequence[InputSpec]
    spare: tuple[int, ...]
    named: tuple[int, ...]
    named_by: str
    are_listed: bool  # all of the features are named, as a policy names them

    def given(self, names: Sequence[str]) -> list[int]:
        among = self.named if self.are_listed else self.spare  # so that a policy's globs catch no new column
        return [self.columns.require(each, "--input") for each in self.columns.expanded(names, among)]

    def called(self, name: str) -> list[int]:
        return self.columns.for_input(name)

    def rest(self, spec: InputSpec, taken: set[int]) -> list[int]:
        return [at for at in self.named if at not in taken]

    def nothing_for(self, unbound: Sequence[InputSpec]) -> UsageError:
        names = [spec.name for spec in unbound]
        remedy = (
            f" Name those of each with --input {shlex.quote(f'{names[0]}=A,B')}, in the order of training."
        )
        if any(len(spec.shape or ()) == 3 for spec in unbound):
            remedy += " If one is a picture, name the column of paths with --image-column."
        return UsageError(
            f"Nothing feeds the model's {'inputs' if len(names) > 1 else 'input'} {listed(names)}. The columns of "
            f"{self.columns.table} are {listed(self.columns.names)}.{_text_hint(self.specs) or remedy}"
        )


def _match_by_name(parts: _TableColumns, options: InputOptions, settings: Settings) -> ColumnMatch:
    names = parts.columns.names
    bound, rest = bind(parts.specs, settings.input, parts)
    taken = {at for own in bound for at in own}
    if idle := [names[at] for at in parts.named if at not in taken]:
        raise UsageError(
            f"{parts.named_by} names {listed(idle)}, which none of the model's inputs "
            "takes. Give each to one with --input NAME=A,B, or leave it out."
        )
    for spec, own in zip(parts.specs, bound, strict=True):
        if row_shape(len(own), spec, options) is None:
            raise UsageError(
                f"{row_requirement(spec)} in its input {spec.name}, which gets {len(own):,}: "
                f"{listed([names[at] for at in own])}. Name its columns with "
                f"--input {shlex.quote(f'{spec.name}=A,B')}, in the order of training."
            )
    # Policies record this order: as listed, then as in the table, and last what no name settled.
    by_name = taken.difference(rest)
    first = [at for at in parts.named if at in by_name and parts.are_listed]
    places = (*dict.fromkeys([*first, *sorted(by_name)]), *rest)
    feature_at = {place: at for at, place in enumerate(places)}
    inputs = tuple(tuple(feature_at[place] for place in own) for own in bound)
    return ColumnMatch(places, tuple(names[at] for at in places), inputs)


def _text_hint(specs: Sequence[InputSpec]) -> str:
    if looks_like_text(specs):
        return " The model takes a text's tokens; name its column with --text-column."
    return ""


def _check_list_shape(names: Sequence[str], spec: InputSpec, options: InputOptions) -> None:
    """Refuse nested lists of another shape than the input's. A flat list fills any shape, as a row does."""
    found, wanted = list_shape(names), row_shape(len(names), spec, options) or ()
    if found is None or len(found) < 2:
        return
    if channels_move(spec, wanted, options):
        wanted = (*wanted[1:], wanted[0])
    if [size for size in found if size > 1] != [size for size in wanted if size > 1]:
        column = names[0].partition("[")[0]
        raise UsageError(
            f"The lists in the column {column} are shaped {spelled(found)}, but the model's input {spec.name} "
            f"takes {spelled(wanted)}. Store them in that shape; or give --shape if the model does not say, or "
            "--layout nhwc if their channels come last."
        )
