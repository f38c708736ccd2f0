"""Which of a table's columns are the id and the model's features."""

import math
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.tables.columns import is_unnamed, listed
from mcdcli.inputs.tables.numbers import is_value, is_word, quoted
from mcdcli.inputs.tables.table import Table
from mcdcli.settings import Settings
from mcdcli.settings.values import float_or_nan

_FEWEST_WORDS = 3  # fewer may be slips, which cost only their own rows
_MOST_LOOKED_AT = 300  # columns
_ROWS_COMPARED, _STEPS_BEYOND_CHANCE = 20, 9
_DATE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3,9})\1\d{1,4}([ T]\d.*)?|\d\d?:\d\d(:[\d.]+)?( ?[AP]M)?")
_WITH_UNIT = re.compile(r"[$€£¥] ?[-+]?\d[\d.,]*|[-+]?\d[\d.,]* ?[^\d\s.,+-]\S{0,9}")


def find_id_column(table: Table, settings: Settings) -> int | None:
    """Find the id's column. With no header, it is the first if that holds words."""
    name = settings.id_column
    if table.has_header:
        return table.columns.require(name, "--id-column") if name else table.columns.find("id")
    if name and name.isdigit():
        return table.columns.require(name, "--id-column")
    first = table.first_cells(0)
    if len(table.columns.names) > 1 and sum(map(is_word, first)) * 2 > len(first):
        return 0
    return table.columns.require(name, "--id-column") if name else None


def spare_columns(table: Table, left_out: Sequence[str], id_at: int | None) -> tuple[int, ...]:
    """Return every column but the id and those `left_out`: the features, unless some are named."""
    columns = table.columns
    skipped = {
        id_at,
        *(at for name in (*left_out, "label", *table.reader.unplaced) for at in columns.matching(name)),
    }
    return tuple(at for at, name in enumerate(columns.names) if at not in skipped and not is_unnamed(name))


def find_features(
    table: Table, names: Sequence[str], named_by: str, rest: tuple[int, ...], settings: Settings
) -> tuple[int, ...]:
    """Return the features' positions in the model's order; with no `names`, the `rest`."""
    columns = table.columns
    if not table.has_header and names and not all(columns.all_called(name) for name in names):
        if not settings.no_header:
            raise UsageError(
                f"{columns.table} has no header, so the columns that {named_by} names cannot be found. "
                "Add a header, or --no-header to take the columns in that order."
            )
        if len(rest) != len(names):
            raise UsageError(count_misfit(f"{named_by} names {len(names):,} features", table, rest))
        return rest
    if not table.has_header and not settings.no_header:
        _refuse_scale_as_first_row(table, rest)
        warn(
            f"{columns.table} seems to have no header, so its first row is scored too. "
            "--no-header confirms that."
        )
    places = tuple(columns.require(name, named_by) for name in names) if names else rest
    if len(set(places)) < len(places):
        raise UsageError(
            f"{named_by} names one column of {columns.table} twice, in different spellings; keep one."
        )
    if not names:
        for at in places:
            columns.find(columns.names[at])  # a policy records features by name, so each must be unique
    if not places:
        raise UsageError(count_misfit("The model needs features", table, places))
    return places


def _refuse_scale_as_first_row(table: Table, places: Sequence[int]) -> None:
    """Refuse a first row that may be a header of years or wavelengths, which would shift every row's number."""
    columns = (table.first_cells(at)[:_ROWS_COMPARED] for at in places[:_MOST_LOOKED_AT])
    rows = [[float_or_nan(cell.replace(",", ".")) for cell in row] for row in zip(*columns, strict=False)]
    if len(rows) > 2 and _is_scale(rows[0]) and not any(map(_is_scale, rows[1:])):
        raise UsageError(
            f"The first row of {table.columns.table} runs from {rows[0][0]:g} to {rows[0][-1]:g} as no other does, so "
            "it may be a header or data. Add --no-header if it is data, or else --no-header --skip-rows 1."
        )


def _is_scale(values: Sequence[float]) -> bool:
    steps = [later - earlier for earlier, later in pairwise(values)]
    if len(steps) < 3 or not (all(step > 0 for step in steps) or all(step < 0 for step in steps)):
        return False
    return len(steps) >= _STEPS_BEYOND_CHANCE or all(math.isclose(step, steps[0]) for step in steps)


def count_misfit(need: str, table: Table, places: Sequence[int]) -> str:
    names = [table.columns.names[at] for at in places]
    remedy = "Choose them with --features, --ignore-columns or --id-column"
    if not table.has_header:
        remedy += ", by number, since there is no header"
    if unplaced := sorted(table.reader.unplaced):
        remedy += f"; {listed(unplaced)}, from the folders' names, must be named to be a feature"
    if len(table.columns.names) == 1:
        remedy = "If it has several columns, name their separator with --delimiter"
    return f"{need}, but {table.columns.table} gives {len(names):,}: {listed(names)}. {remedy}."


def refuse_words(table: Table, numeric: Sequence[int], may_be_text: bool) -> None:
    """Refuse a feature column with no number at all, which would make every row invalid."""
    found = {}
    for at in numeric[:_MOST_LOOKED_AT]:
        cells = [] if table.stores_numbers(at) else table.first_cells(at)
        if not any(map(is_value, cells)) and len(words := list(filter(is_word, cells))) >= _FEWEST_WORDS:
            found[table.columns.names[at]] = words
    if not found:
        return
    name, words = next(iter(found.items()))
    which, hold = (
        (f"columns {listed(list(found), 10)}", "hold") if len(found) > 1 else (f"column {name}", "holds")
    )
    raise UsageError(
        f"The {which} of {table.columns.table} {hold} text, such as {quoted(words[0])}, where "
        f"the model takes numbers. {_remedy(name, words, may_be_text)} Leave out what is no feature with "
        "--ignore-columns."
    )


def _remedy(name: str, words: Sequence[str], may_be_text: bool) -> str:
    """Say what to do with a column of words. Dates and measurements must not be listed as categories."""
    if all(_DATE.fullmatch(word.strip()) for word in words):
        return f"Turn the dates or times in {name} into the numbers that the model was trained on."
    if all(_WITH_UNIT.fullmatch(word.strip()) for word in words):
        return (
            f"If {name} holds measurements, save them as bare numbers, in the unit of training; --categories "
            "is only for a column that the model takes as codes."
        )
    for_text = (
        f"For a text that it should read, add --text-column {shlex.quote(name)}. " if may_be_text else ""
    )
    return (
        f'{for_text}For categories, add --categories FILE.json with {{"{name}": ["first", "second"]}} in the order '
        "of their codes."
    )
