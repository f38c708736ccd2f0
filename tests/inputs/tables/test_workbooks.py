import datetime
import json
import zipfile

import openpyxl
import pytest
import xlsxwriter

from mcdcli.errors import McdcliError, McdcliWarning, UsageError
from mcdcli.inputs.tables.formats import workbook
from tests.inputs.reading import read
from tests.scenes import CANCER, PATIENTS, assert_same_rows, put, rows_of

ROWS = [["id", "a", "b"], ["p1", 1.5, 2], [17, -3, True]]


@pytest.fixture
def book(tmp_path):
    def written(rows=ROWS, change=lambda sheet: None, **others):
        made = openpyxl.Workbook()
        for row in rows:
            made.active.append(row)
        change(made.active)
        for title, content in others.items():
            sheet = made.create_sheet(title)
            sheet.sheet_state = "hidden" if title == "hidden" else "visible"
            for row in content:
                sheet.append(row)
        made.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return written


def rewritten(path, part, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts[part]
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (parts | {part: parts[part].replace(old, new)}).items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [["Clinic north"], [], *ROWS],
        [[], [None, None, "Week 12"], *([None, None, *row] for row in ROWS)],
        [ROWS[0], ROWS[1], [], ROWS[0], [" 17 ", "-3", "yes", None, "checked twice"]],
        [ROWS[0], ["p1", "1,5", 2], ROWS[2]],
    ],
)
def test_a_sheet_as_people_lay_it_out(book, rows):
    found = read(book(rows), (2,), shard=1)
    assert found.ids == ["p1", "17"] and found.x.tolist() == [[1.5, 2], [-3, 1]]


def test_neither_the_suffix_nor_the_stated_size_decides(book):
    path = rewritten(book(), "xl/worksheets/sheet1.xml", b'ref="A1:C3"', b'ref="A1:B2"')
    assert read(path.rename(path.with_suffix(".csv")), (2,)).x.tolist() == [[1.5, 2], [-3, 1]]


def test_dates_errors_and_formats(book):
    def formatted(sheet):
        sheet["A2"].number_format, sheet["B2"].number_format = "000", "0%"

    day, moment = datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 8, 30)
    rows = [
        ["id", "a", "seen"],
        [7, 0.255, day],
        [8, day, moment],
        [9, "#DIV/0!", None],
        [10, None, 1],
        ["Total", 1],
    ]
    found = read(book(rows, formatted), (1,), features="a", keep="seen")
    assert found.ids[0] == "007" and found.x.tolist() == [[pytest.approx(0.255)]]
    assert found.kept["seen"][:3] == ["2024-03-01", "2024-03-01 08:30:00", ""]
    assert list(found.details.values()) == [
        'row 3: "2024-03-01" in column a',
        'row 4: "#DIV/0!" in column a',
        "row 5: empty cell in column a",
        'row 6: "Total" in column id marks a summary row, not an item',
    ]


def test_a_formula_counts_only_if_it_was_calculated(book, tmp_path):
    path = book([*ROWS, ["p3", "=1+1", 2], ["p4", 1, 2]])
    found = read(path, (2,), missing="nan")
    assert (
        list(found.faults) == [2] and "row 4: a formula with no stored result in column a" in found.details[2]
    )
    assert not read(path, (1,), features="b").faults
    with xlsxwriter.Workbook(path := tmp_path / "zeros.xlsx") as made:
        sheet = made.add_worksheet()
        sheet.write_column(0, 0, ["a", 5, "=A2-5"])  # stores 0, whatever the formula
        sheet.write_formula(3, 0, "=A2+2", None, 7)
    assert read(path, (1,)).x.tolist() == [[5], [7]]
    assert read(rewritten(path, "xl/workbook.xml", b' fullCalcOnLoad="1"', b""), (1,)).x.tolist() == [
        [5],
        [0],
        [7],
    ]


def test_several_sheets(book, tmp_path):
    found = read(book(Sheet2=[], hidden=[["a"], [1]], Notes=[["From the ward"], ["Week 12"]]), (2,))
    assert len(found.x) == 2 and "Sheet was read, and not hidden, Notes" in found.source.remarks()[-1]
    path = book(March=[["a", "b"], [8, 9]])
    with pytest.raises(UsageError, match=r"2 sheets: Sheet, March. Choose one with --sheet"):
        read(path, (2,))
    assert read(path, (2,), sheet="march").x.tolist() == [[8, 9]]
    with pytest.raises(UsageError, match=r"no sheet 'April'.*Sheet, March"):
        read(path, (2,), sheet="April")
    for other in (put(tmp_path / "a.csv", "a,b\n1,2\n"), tmp_path):
        with pytest.raises(UsageError, match="--sheet does nothing"):
            read(other, (2,), sheet="March")


def test_an_empty_row_among_numbered_ones_is_told_of(book):
    with pytest.warns(McdcliWarning, match="empty row on line 3"):
        assert read(book([["a", "b"], [1, 2], [], [3, 4]]), (2,)).ids == ["1", "2"]


def test_what_is_refused(book, monkeypatch):
    with pytest.raises(McdcliError, match="is empty"):
        read(book([]), (2,))
    with pytest.raises(McdcliError, match="truncated, damaged"):
        read(put(book(), book().read_bytes()[:-99]), (2,))
    with pytest.raises(McdcliError, match="truncated, damaged"):
        read(rewritten(book(), "xl/worksheets/sheet1.xml", b"</sheetData>", b""), (2,))
    with pytest.raises(McdcliError, match=r"old .xls workbook"):
        read(put(book(), b"\xd0\xcf\x11\xe0" + bytes(99)), (2,))
    path = rewritten(book(), "xl/worksheets/sheet1.xml", b"<sheetData>", b"<" * (2 << 20))
    monkeypatch.setattr(workbook, "MAX_WORKBOOK_BYTES", 1 << 20)
    with pytest.raises(McdcliError, match="unpacks to 2 MiB, and the limit for a workbook is 1 MiB"):
        read(path, (2,))


def test_in_the_commands(book, cli, tmp_path):
    rows = rows_of(PATIENTS)
    cells = [[cell if name in ("id", "label") else float(cell) for name, cell in row.items()] for row in rows]
    for count in (3, len(rows)):
        path = book([list(rows[0]), *cells[:count]])
        cli("score", CANCER, path, "-o", tmp_path / "out.csv", "--incremental", "--settle", "0")
    expected = rows_of(cli("score", CANCER, PATIENTS).stdout)
    assert_same_rows(rows_of(tmp_path / "out.csv"), expected, but=("scored_at", "current"))
    given = ((PATIENTS, "label"), (path, "label"), (PATIENTS, path))
    runs = [
        json.loads(cli("evaluate", CANCER, each, "--labels", labels, "--json").stdout)
        for each, labels in given
    ]
    assert runs[0]["measures"] == runs[1]["measures"] == runs[2]["measures"]
