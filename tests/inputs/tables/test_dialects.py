"""Seeded properties: the guesser never misreads, and each fast path equals a slow, obvious one."""

import csv
import io
import math
import random
import warnings
from contextlib import closing

import numpy as np
import pytest

from mcdcli.arrow import text_array
from mcdcli.errors import UsageError
from mcdcli.inputs.tables.formats import text_stream
from mcdcli.inputs.tables.formats.delimited import parser
from mcdcli.inputs.tables.formats.delimited.rows import split_cells, stream_rows
from mcdcli.inputs.tables.numbers import NumberStyle
from mcdcli.inputs.tables.opening import open_table
from mcdcli.inputs.tables.piece import Selection
from mcdcli.inputs.tables.values import parse_column
from mcdcli.settings import Settings
from tests.inputs.reading import read_text

NOTES = ["ok", "", "a, b", "x;y", 'say "hi"', "two\nlines", "a|b", "tab\there", "é", "1,5 mg"]
TITLES = ["Export", "Clinic A, ward 3", "Date: 2024-05-01", "Run 7; final", "# made by a device"]


def saved_table(rng):
    """A table in a random dialect, its ids and values, and the flags that name that dialect."""
    delimiter, mark = rng.choice(",;\t|"), rng.choice(".,")
    group = rng.choice(["", "", "\u00a0", "'", "," if mark == "." else "."])
    width, count = rng.randint(1, 6), rng.choice([1, 2, 3, 8, 40])
    places = [rng.choice([0, 1, 2, 3, 3, 5]) for _ in range(width)]
    values = [[round(rng.gauss(0, 10 ** rng.randint(0, 5)), p) for p in places] for _ in range(count)]
    spell = str.maketrans({",": group, ".": mark})
    rows = [[f"{v:,.{p}f}".translate(spell) for v, p in zip(row, places, strict=True)] for row in values]
    names, ids = [f"feature {at}" for at in range(width)], [str(at + 1) for at in range(count)]
    has_header = rng.random() < 0.8
    if has_header and rng.random() < 0.7:
        ids = [rng.choice(["{:03}", "p{}", "Zoë {}", "a,{}"]).format(at) for at in range(count)]
        names, rows = (
            [rng.choice(["id", "ID"]), *names],
            [[i, *row] for i, row in zip(ids, rows, strict=True)],
        )
    if has_header and rng.random() < 0.4:
        names, rows = [*names, "label"], [[*row, rng.choice(NOTES)] for row in rows]
    if has_header and rng.random() < 0.2:
        names, rows = ["", *names], [[str(at), *row] for at, row in enumerate(rows)]
    # Above a lone column, a title cannot be told from the header.
    titles = [
        [title] for title in rng.sample(TITLES, rng.choice([0, 0, 1, 3]) * (has_header and len(names) > 1))
    ]
    if rng.random() < 0.5:
        titles = [title + [""] * (len(names) - 1) for title in titles]
    if rng.random() < 0.3:
        rows.insert(rng.randint(1, count), rng.choice([[], [""] * (len(names) + 1)]))
    text, trailing = io.StringIO(), [""] * rng.choice([0, 0, 0, 2])
    ending, quoting = rng.choice(["\n", "\r\n", "\r"]), rng.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\r\n", quoting=quoting)
    writer.writerows(row + trailing for row in titles + [names] * has_header + rows)
    data = (
        text.getvalue().replace("\r\n", ending).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    )
    flags = {"delimiter": delimiter, "decimal": mark, "skip_rows": len(titles), "no_header": not has_header}
    return data, ids, values, flags


@pytest.mark.parametrize("seed", range(8))
def test_any_dialect_is_read_rightly_or_refused_with_the_flag_that_settles_it(tmp_path, seed):
    rng, refused, trials = random.Random(seed), 0, 60
    for _ in range(trials):
        data, ids, values, flags = saved_table(rng)
        attempts = [flags]
        try:
            with warnings.catch_warnings(action="ignore"):
                read_text(tmp_path, data, len(values[0]))
            attempts.append({})
        except UsageError as error:
            assert "--" in str(error), data
            refused += 1
        for given in attempts:
            with warnings.catch_warnings(action="ignore"):
                found = read_text(tmp_path, data, len(values[0]), **given)
            assert (found.ids, found.x.tolist(), found.faults) == (ids, values, {}), (given, data)
    assert refused <= trials / 8


def test_rows_are_those_of_the_csv_module_wherever_chunks_end():
    rng = random.Random(0)
    for _ in range(300):
        rows = [["".join(rng.choices('ab,"\n\r;', k=rng.randint(0, 4))) for _ in range(3)] for _ in range(6)]
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        lines = text.getvalue().encode().splitlines(keepends=True)
        cut = rng.randint(1, len(lines) - 1)
        runs = list(stream_rows([b"".join(lines[:cut]), b"".join(lines[cut:])], ",", 1))
        assert [split_cells(text, ",") for run in runs for text in run["text"].to_pylist()] == rows


@pytest.mark.parametrize("mark", [".", ",", None])
def test_arrow_reads_what_the_plain_reader_reads(tmp_path, monkeypatch, mark):
    rng, style = random.Random(1), NumberStyle(mark, grouped=bool(mark))
    cells = ["1", "-2", "30"] * 8 + [
        "1.5",
        "1,5",
        "1.234",
        "",
        " 7 ",
        "+3",
        "1e3",
        "NA",
        "true",
        '"4"',
        ' "5"',
    ]
    cells += ['"a;b"', '"x\ny"', '6"', '"', '"a"b', '" 8"', "é", "\t9", ".", "1.", "\0"]
    for _ in range(400):
        lines = [";".join(rng.choices(cells, k=rng.choice([3] * 12 + [2, 4]))) for _ in range(3)]
        (path := tmp_path / "t.csv").write_text("\n".join(["id;a;b", *["p;1;2"] * 4, *lines]), "utf-8")
        selection = Selection((2, 1), (0,), style)
        with closing(open_table(str(path), Settings(delimiter=";", skip_rows=0, encoding="utf-8"))) as table:
            (piece,) = table.pieces(64, selection)
        fast = piece.read(selection)
        with monkeypatch.context() as patch:
            patch.setattr(parser, "_ARROW_COLUMNS", 0)
            slow = piece.read(selection)
        assert fast.texts == slow.texts and fast.problems == slow.problems, lines
        np.testing.assert_array_equal(fast.values, slow.values, err_msg=repr(lines))
        assert set(fast.problems) == {*slow.problems, *np.flatnonzero(np.isnan(slow.values).any(axis=1))}


@pytest.mark.parametrize(
    "style", [NumberStyle(".", True), NumberStyle(",", True), NumberStyle(","), NumberStyle(None)]
)
def test_a_column_parses_as_its_cells_do(style):
    rng = random.Random(2)
    cells = ["".join(rng.choices("0112233.,,-+e x", k=rng.randint(0, 6))) for _ in range(1500)]
    expected = [style.parse(cell) for cell in cells]
    assert sum(map(math.isfinite, expected)) > 100
    np.testing.assert_array_equal(parse_column(text_array(cells), style), expected)
    np.testing.assert_array_equal([parse_column(text_array([cell]), style)[0] for cell in cells], expected)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_chunk_size_changes_neither_rows_nor_line_numbers(tmp_path, monkeypatch, ending, encoding):
    lines = ["id,a", *(f'"é{at}{ending}€",{at}' for at in range(1200)), "x,bad"]
    monkeypatch.setattr(text_stream, "CHUNK_BYTES", 61)
    found = read_text(tmp_path, ending.join(lines).encode(encoding), 1, shard=500)
    assert found.x[:, 0].tolist() == list(range(1200))
    assert found.details == {1200: 'line 2402: "bad" in column a'}
