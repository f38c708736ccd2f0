"""Columns for each input: those that --input gives it, or the one of its name, or the features that are left."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mcdcli.errors import UsageError
from mcdcli.inputs.encoders.pixels import spelled
from mcdcli.inputs.encoders.rows import channels_move, row_demand, row_shape
from mcdcli.inputs.tables.cells import Table
from mcdcli.inputs.tables.columns import Columns, is_glob, list_shape, listed
from mcdcli.inputs.tables.features import count_misfit, find_features
from mcdcli.inputs.text.roles import looks_like_text, takes_one_text, token_roles
from mcdcli.records import STRING, InputSpec, type_name
from mcdcli.settings import Settings


class Named(NamedTuple):
    features: Sequence[str]  # none, where the table is to show them
    by: str  # for messages


@dataclass(frozen=True)
class Match:
    places: tuple[int, ...]  # of the features in the table
    names: tuple[str, ...]  # as they were asked for, which is how a policy records them
    inputs: tuple[tuple[int, ...], ...]  # each input's columns, by their places among the features
    by_order: bool = False  # nothing but the table's own order says which is which


def match_columns(
    table: Table,
    specs: Sequence[InputSpec],
    rest: tuple[int, ...],
    named: Named,
    alone: bool,
    settings: Settings,
) -> Match:
    """`alone`: the model has no other input."""
    names, named_by = table.columns.expanded(named.features, rest), named.by
    if alone and not settings.input:
        match = _for_one(table, specs[0], rest, names, named_by, settings)
    else:
        pool = find_features(table, names, named_by, rest, settings) if names else ()
        match = _for_several(table, specs, rest, pool, named_by, settings)
    for spec, own in zip(specs, match.inputs, strict=True):
        _check_list_shape([table.columns.names[match.places[at]] for at in own], spec, settings)
    return match


def text_inputs(specs: Sequence[InputSpec], settings: Settings) -> tuple[dict[str, str], InputSpec | None]:
    """The roles of those that take the text's tokens; or else the one that takes the text itself."""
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


def _for_one(
    table: Table,
    spec: InputSpec,
    rest: tuple[int, ...],
    names: Sequence[str],
    named_by: str,
    settings: Settings,
) -> Match:
    if names and row_shape(len(names), spec, settings) is None and not any(map(is_glob, names)):
        raise UsageError(
            f"{row_demand(spec)}, but {named_by} names {len(names):,}: {listed(names)}. List exactly those "
            "that it was trained on."
        )
    places = find_features(table, names, named_by, rest, settings)
    if not names and (spec.dtype == STRING or row_shape(len(places), spec, settings) is None):
        own = tuple(table.columns.for_input(spec.name))
        if own and row_shape(len(own), spec, settings) is not None:
            return Match(own, tuple(table.columns.names[at] for at in own), (tuple(range(len(own))),))
    if row_shape(len(places), spec, settings) is None:
        raise UsageError(count_misfit(row_demand(spec), table, places) + _text_hint([spec]))
    found = tuple(names or (table.columns.names[at] for at in places))
    return Match(places, found, (tuple(range(len(places))),), by_order=not names and len(places) > 1)


def _for_several(
    table: Table,
    specs: Sequence[InputSpec],
    rest: tuple[int, ...],
    pool: tuple[int, ...],
    named_by: str,
    settings: Settings,
) -> Match:
    """Globs look among the `pool` of named features, so that a policy's do not catch a column that is new."""
    columns, given = table.columns, dict(settings.input)
    among = pool if pool and named_by != "--scaler" else rest
    fed = {
        spec.name: [columns.require(each, "--input") for each in columns.expanded(given[spec.name], among)]
        if spec.name in given
        else columns.for_input(spec.name)
        for spec in specs
    }
    taken = dict.fromkeys(sorted(at for places in fed.values() for at in places))
    if among is pool:
        taken = dict.fromkeys([*(at for at in pool if at in taken), *taken])
    left, unfed = [at for at in pool if at not in taken], [spec for spec in specs if not fed[spec.name]]
    if left and len(unfed) == 1:
        fed[unfed.pop().name] = left
    elif unfed:
        raise _nothing_feeds(unfed, specs, table)
    elif left:
        raise UsageError(
            f"{named_by} names {listed([columns.names[at] for at in left])}, which none of the model's inputs "
            "takes. Give each to one with --input NAME=A,B, or leave it out."
        )
    for spec in specs:
        if row_shape(len(fed[spec.name]), spec, settings) is None:
            got = [columns.names[at] for at in fed[spec.name]]
            raise UsageError(
                f"{row_demand(spec)} in its input {spec.name}, which gets {len(got):,}: {listed(got)}. Name its "
                f"columns with --input {shlex.quote(f'{spec.name}=A,B')}, in the order of training."
            )
    places = (*taken, *left)
    feature_at = {place: at for at, place in enumerate(places)}
    inputs = tuple(tuple(feature_at[place] for place in fed[spec.name]) for spec in specs)
    return Match(places, tuple(columns.names[at] for at in places), inputs)


def _nothing_feeds(unfed: Sequence[InputSpec], specs: Sequence[InputSpec], table: Table) -> UsageError:
    names = [spec.name for spec in unfed]
    picture = " If one is a picture, name the column of paths with --image-column."
    return UsageError(
        f"Nothing feeds the model's input{'s' * (len(names) > 1)} {listed(names)}. The columns of "
        f"{table.columns.table} are {listed(table.columns.names)}. "
        + (
            _text_hint(specs).lstrip()
            or f"Name those of each with --input {shlex.quote(f'{names[0]}=A,B')}, in the order of training."
            + picture * any(len(spec.shape or ()) == 3 for spec in unfed)
        )
    )


def _text_hint(specs: Sequence[InputSpec]) -> str:
    return " The model takes a text's tokens; name its column with --text-column." * looks_like_text(specs)


def _check_list_shape(names: Sequence[str], spec: InputSpec, settings: Settings) -> None:
    """A flat list fills any shape, as a row does. A nested one has a shape of its own."""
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
