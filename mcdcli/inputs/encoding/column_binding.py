"""Which columns each input takes: those that --input gives it, the one of its name, or the features left over."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mcdcli.errors import UsageError
from mcdcli.inputs.encoding.pixels import spelled
from mcdcli.inputs.encoding.shapes import channels_move, row_requirement, row_shape
from mcdcli.inputs.tables.columns import Columns, is_glob, list_shape, listed
from mcdcli.inputs.tables.features import count_misfit, find_features
from mcdcli.inputs.tables.table import Table
from mcdcli.inputs.text.roles import looks_like_text, takes_one_text, token_roles
from mcdcli.settings import Settings
from mcdcli.types import STRING, InputSpec, type_name


class FeatureNames(NamedTuple):
    features: Sequence[str]  # none, where the table is to show them
    by: str  # for messages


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
    settings: Settings,
) -> ColumnMatch:
    """Find the columns of each input. `spare` are those with no other use; `alone`: the model has one input."""
    names, named_by = table.columns.expanded(named.features, spare), named.by
    if alone and not settings.input:
        match = _match_one_input(table, specs[0], spare, names, named_by, settings)
    else:
        named_places = find_features(table, names, named_by, spare, settings) if names else ()
        match = _match_several_inputs(table, specs, spare, named_places, named_by, settings)
    for spec, own in zip(specs, match.inputs, strict=True):
        _check_list_shape([table.columns.names[match.places[at]] for at in own], spec, settings)
    return match


def text_inputs(specs: Sequence[InputSpec], settings: Settings) -> tuple[dict[str, str], InputSpec | None]:
    """Return the roles of the inputs that take the text's tokens; or else the one that takes the text itself."""
    if not settings.text_column:
        return {}, None
    free = [spec for spec in specs if spec.name not in dict(settings.input)]
    strings = list(filter(takes_one_text, free))
    called = Columns([settings.text_column], "--text-column")
    if named := [spec for spec in strings if called.for_input(spec.name)]:
        return {}, named[0]
    if roles := token_roles(free):
        return roles, None
    if len(strings) == 1:
        return {}, strings[0]
    inputs = listed([f"{spec.name} ({type_name(spec.dtype)})" for spec in specs])
    raise UsageError(
        f"--text-column needs an input that takes tokens, or one that takes a string, and the model has {inputs}. "
        "Remove it; --input NAME=COLUMN gives a column to one input."
    )


def _match_one_input(
    table: Table,
    spec: InputSpec,
    spare: tuple[int, ...],
    names: Sequence[str],
    named_by: str,
    settings: Settings,
) -> ColumnMatch:
    if names and row_shape(len(names), spec, settings) is None and not any(map(is_glob, names)):
        raise UsageError(
            f"{row_requirement(spec)}, but {named_by} names {len(names):,}: {listed(names)}. List exactly those "
            "that it was trained on."
        )
    places = find_features(table, names, named_by, spare, settings)
    if not names and (spec.dtype == STRING or row_shape(len(places), spec, settings) is None):
        own = tuple(table.columns.for_input(spec.name))
        if own and row_shape(len(own), spec, settings) is not None:
            return ColumnMatch(own, tuple(table.columns.names[at] for at in own), (tuple(range(len(own))),))
    if row_shape(len(places), spec, settings) is None:
        raise UsageError(count_misfit(row_requirement(spec), table, places) + _text_hint([spec]))
    found = tuple(names or (table.columns.names[at] for at in places))
    return ColumnMatch(places, found, (tuple(range(len(places))),), by_order=not names and len(places) > 1)


def _match_several_inputs(
    table: Table,
    specs: Sequence[InputSpec],
    spare: tuple[int, ...],
    named_places: tuple[int, ...],
    named_by: str,
    settings: Settings,
) -> ColumnMatch:
    """Match by --input and by name. Globs look among the named features, so a policy's catch no new column."""
    columns, given = table.columns, dict(settings.input)
    among = named_places if named_places and named_by != "--scaler" else spare
    columns_of = {
        spec.name: [columns.require(each, "--input") for each in columns.expanded(given[spec.name], among)]
        if spec.name in given
        else columns.for_input(spec.name)
        for spec in specs
    }
    taken = dict.fromkeys(sorted(at for places in columns_of.values() for at in places))
    if among is named_places:
        taken = dict.fromkeys([*(at for at in named_places if at in taken), *taken])
    left, unbound = (
        [at for at in named_places if at not in taken],
        [spec for spec in specs if not columns_of[spec.name]],
    )
    if left and len(unbound) == 1:
        columns_of[unbound.pop().name] = left
    elif unbound:
        raise _no_columns_error(unbound, specs, table)
    elif left:
        raise UsageError(
            f"{named_by} names {listed([columns.names[at] for at in left])}, which none of the model's inputs "
            "takes. Give each to one with --input NAME=A,B, or leave it out."
        )
    for spec in specs:
        if row_shape(len(columns_of[spec.name]), spec, settings) is None:
            got = [columns.names[at] for at in columns_of[spec.name]]
            raise UsageError(
                f"{row_requirement(spec)} in its input {spec.name}, which gets {len(got):,}: {listed(got)}. Name its "
                f"columns with --input {shlex.quote(f'{spec.name}=A,B')}, in the order of training."
            )
    places = (*taken, *left)
    feature_at = {place: at for at, place in enumerate(places)}
    inputs = tuple(tuple(feature_at[place] for place in columns_of[spec.name]) for spec in specs)
    return ColumnMatch(places, tuple(columns.names[at] for at in places), inputs)


def _no_columns_error(unbound: Sequence[InputSpec], specs: Sequence[InputSpec], table: Table) -> UsageError:
    names = [spec.name for spec in unbound]
    remedy = f" Name those of each with --input {shlex.quote(f'{names[0]}=A,B')}, in the order of training."
    if any(len(spec.shape or ()) == 3 for spec in unbound):
        remedy += " If one is a picture, name the column of paths with --image-column."
    return UsageError(
        f"Nothing feeds the model's {'inputs' if len(names) > 1 else 'input'} {listed(names)}. The columns of "
        f"{table.columns.table} are {listed(table.columns.names)}.{_text_hint(specs) or remedy}"
    )


def _text_hint(specs: Sequence[InputSpec]) -> str:
    if looks_like_text(specs):
        return " The model takes a text's tokens; name its column with --text-column."
    return ""


def _check_list_shape(names: Sequence[str], spec: InputSpec, settings: Settings) -> None:
    """Refuse nested lists of another shape than the input's. A flat list fills any shape, as a row does."""
    found, wanted = list_shape(names), row_shape(len(names), spec, settings) or ()
    if found is None or len(found) < 2:
        return
    if channels_move(spec, wanted, settings):
        wanted = (*wanted[1:], wanted[0])
    if [size for size in found if size > 1] != [size for size in wanted if size > 1]:
        column = names[0].partition("[")[0]
        raise UsageError(
            f"The lists in the column {column} are shaped {spelled(found)}, but the model's input {spec.name} "
            f"takes {spelled(wanted)}. Store them in that shape; or give --shape if the model does not say, or "
            "--layout nhwc if their channels come last."
        )
