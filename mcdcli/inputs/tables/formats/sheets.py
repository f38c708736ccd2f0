"""The sheets of an .xlsx workbook, and their rows of values.

openpyxl's rows are padded up to their last formatted cell, know nothing of merged cells, and give either formulas or
results. So the cells are taken from its parser, and every use of its private names is in this file.
"""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS_MAX_SIZE
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils.cell import range_boundaries
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.constants import ARC_STYLE, SHARED_STRINGS, SHEET_MAIN_NS, STYLES_TYPE
from openpyxl.xml.functions import iterparse

from mcdcli.errors import McdcliError, UsageError, is_our_bug
from mcdcli.inputs.file_types import MAX_WORKBOOK_BYTES
from mcdcli.inputs.tables.columns import folded, listed
from mcdcli.inputs.tables.formats.reader import EmptyTableError
from mcdcli.inputs.tables.numbers import is_word
from mcdcli.inputs.tables.values import Flaw, trimmed

Row: TypeAlias = tuple[int, list[Any]]  # its number in the sheet, and its values

UNCALCULATED = Flaw(
    "a formula with no stored result", "; recalculate the workbook in a spreadsheet, and save it"
)
SAMPLE_ROWS = 200
_SHEET_ROWS = 1 << 20  # the most that the format allows
_CHUNK_BYTES = 1 << 20
_STALE = re.compile(rb'fullCalcOnLoad="(1|true)"')
_MERGE = re.compile(rb"""mergeCell\s+ref=["']([$A-Z]+\$?\d+:[$A-Z]+\$?\d+)["']\s*(?:/>|></)""")
_ASIAN_DATES = {*range(27, 37), *range(50, 59), *range(71, 82)}  # built-in formats that openpyxl lacks
# Not those of digits alone: many programs store a name such as tile_x0001_y0002 as it is.
_ESCAPE = re.compile(r"_x(00[01][A-Fa-f]|005[Ff])_")


class Block(NamedTuple):
    """A range of cells, counted from 1, with both ends."""

    left: int
    top: int
    right: int
    bottom: int


class Workbook:
    def __init__(self, name: str) -> None:
        self._name, self._open = name, ExitStack()
        self._merges: dict[str, list[Block]] = {}
        # It remarks on styles and extensions that it would drop in saving.
        warnings.filterwarnings("ignore", module="openpyxl")
        with self._explained():
            # An open file, since openpyxl would judge a path by its suffix.
            file = self._open.enter_context(open(name, "rb"))  # noqa: SIM115
            package = _Package(file, read_only=True, keep_links=False)
            _refuse_too_large(name, package.archive)
            package.read()
            # A program that cannot calculate stores 0 for each formula, and asks the spreadsheet to.
            self._is_stale = bool(_STALE.search(package.archive.read(package.parser.workbook_part_name)))
        self._sheets = list(package.wb.worksheets)

    def close(self) -> None:
        self._open.close()

    def sheet(self, title: str | None) -> tuple[Any, list[str]]:
        """Pick the sheet to read. Also return a line for the summary, where there was a choice."""
        titles = [each.title for each in self._sheets]
        if title is not None:
            found = [each for each in self._sheets if folded(each.title) == folded(title)]
            if not found:
                raise UsageError(
                    f"{self._name} has no sheet {title!r}; give --sheet one of {listed(titles)}."
                )
            return min(found, key=lambda each: each.title != title), []
        shown = [each for each in self._sheets if each.sheet_state == "visible"]
        filled = [each for each in shown if len(shown) == 1 or next(self.rows(each), None)]
        tables = [each for each in filled if len(filled) == 1 or not self._holds_notes(each)]
        if len(filled) > 1 and len(tables) != 1:
            raise UsageError(
                f"{self._name} has {len(filled)} sheets: {listed([each.title for each in filled])}. Choose one "
                "with --sheet; a file of labels or a scaler must have only one."
            )
        if not filled:
            raise EmptyTableError(f"{self._name} is empty.")
        unread = [
            each.title
            for each in self._sheets
            if each not in tables and (each in filled or each not in shown)
        ]
        remark = f"{self._name}: the sheet {tables[0].title} was read, and not {listed(unread)}; see --sheet."
        return tables[0], [remark] if unread else []

    def _holds_notes(self, sheet: Any) -> bool:
        """Tell whether a sheet holds only lines of text, as a cover sheet does."""
        rows = (
            [each for each in row if each is not None] for _, row in islice(self.rows(sheet), SAMPLE_ROWS)
        )
        return all(len(row) == 1 and isinstance(row[0], str) and is_word(row[0]) for row in rows)

    def merges(self, sheet: Any) -> list[Block]:
        """Return the merged cells. A sheet lists them after its rows, so its bytes are searched first."""
        if sheet.title not in self._merges:
            found, rest = set[bytes](), b""
            with self._explained(), sheet._get_source() as source:
                while chunk := source.read(_CHUNK_BYTES):
                    found.update(_MERGE.findall(rest + chunk))
                    rest = chunk[-256:]
                self._merges[sheet.title] = [Block(*range_boundaries(each.decode())) for each in found]
        return self._merges[sheet.title]

    def rows(self, sheet: Any, skipped: int = 0) -> Iterator[Row]:
        """Yield the rows that hold something, without the empty cells at their end."""
        merged = _MergedCells(self.merges(sheet))
        with self._explained(), sheet._get_source() as source:
            for number, values in _SheetParser(source, sheet, self._is_stale).parse():
                if number > _SHEET_ROWS:
                    raise ValueError(f"it has a row {number:,}")
                merged.fill(number, values)
                if values and number > skipped:
                    yield number, list(map(values.get, range(1, max(values) + 1)))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # zipfile, the XML parser and openpyxl each have their own
            self.close()
            if isinstance(error, McdcliError | MemoryError) or is_our_bug(error):
                raise
            cause = str(error).partition("\n")[0][:100].rstrip(". ")
            raise McdcliError(
                f"{self._name} is truncated, damaged or no .xlsx workbook ({cause}); save the sheet again, "
                "as .xlsx or CSV."
            ) from error


def _refuse_too_large(name: str, archive: zipfile.ZipFile) -> None:
    size = sum(each.file_size for each in archive.infolist() if "/media/" not in each.filename)
    if size > MAX_WORKBOOK_BYTES:
        raise McdcliError(
            f"{name} unpacks to {size >> 20:,} MiB, and the limit for a workbook is "
            f"{MAX_WORKBOOK_BYTES >> 20} MiB. Save the sheet as CSV or Parquet, which have none."
        )


class _Package(ExcelReader):  # type: ignore[misc]
    def read_strings(self) -> None:
        """Read the texts with their escapes, of which openpyxl would drop some."""
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as source:
                for _, node in iterparse(source):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()

    def read_worksheets(self) -> None:
        """Read the styles too if they have an unusual name, or else dates would be numbers."""
        if (part := self.package.find(STYLES_TYPE)) and ARC_STYLE not in self.valid_files:
            apply_stylesheet(SimpleNamespace(read=lambda _: self.archive.read(part.PartName[1:])), self.wb)
        super().read_worksheets()


class _SheetParser(WorkSheetParser):  # type: ignore[misc]
    """Gives each row's number, and its values by column. Empty cells are left out."""

    def __init__(self, source: Any, sheet: Any, is_stale: bool) -> None:
        book = sheet.parent
        formats = [style.numFmtId for style in book._cell_styles]
        dates = {*book._date_formats, *(at for at, each in enumerate(formats) if each in _ASIAN_DATES)}
        super().__init__(source, sheet._shared_strings, True, book.epoch, dates, book._timedelta_formats)
        custom = dict(enumerate(book._number_formats, BUILTIN_FORMATS_MAX_SIZE))
        # By style: the number of digits of a format such as 000.
        self._digits = {
            at: len(custom[each]) for at, each in enumerate(formats) if set(custom.get(each, "")) == {"0"}
        }
        self._is_stale = is_stale
        self._arrays: list[Block] = []  # only the first cell of an array formula says that it is one

    def parse_row(self, row: Any) -> tuple[int, dict[int, Any]]:
        number, cells = super().parse_row(row)
        values = {cell["column"]: self._value(cell) for cell in cells}
        computed = [cell["column"] for cell in cells if "is_formula" in cell]
        if self._arrays:
            self._arrays = [each for each in self._arrays if each.bottom >= number]
            computed += [at for each in self._arrays for at in range(each.left, each.right + 1)]
        if computed:
            known = {cell["column"] for cell in cells if cell["value"] or cell["data_type"] == "str"}
            for at in set(computed) - known:  # a result may be the empty text
                if self._is_stale or values.get(at) is None:
                    values[at] = UNCALCULATED
        return number, {at: value for at, value in values.items() if value is not None}

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell: dict[str, Any] = super().parse_cell(element)
        if (formula := element.find(FORMULA_TAG)) is not None:
            cell["is_formula"] = True
            if formula.get("t") in ("array", "dataTable") and (cells := formula.get("ref")):
                left, top, right, bottom = range_boundaries(cells)
                self._arrays.append(Block(left, top, right, bottom or _SHEET_ROWS))
        return cell

    def _value(self, cell: dict[str, Any]) -> Any:
        value = cell["value"]
        if isinstance(value, str):
            return trimmed(_ESCAPE.sub(lambda found: chr(int(found[1], 16)), value)) or None
        if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
            return str(value).removesuffix(" 00:00:00")
        if type(value) is int and value >= 0 and len(str(value)) < self._digits.get(cell["style_id"], 0):
            return f"{value:0{self._digits[cell['style_id']]}}"
        return value


class _MergedCells:
    """Gives a merged cell's value to each of its rows.

    Not to each of its columns: a title or a remark that spans several is no value of theirs.
    """

    def __init__(self, merges: list[Block]) -> None:
        self._coming = sorted(merges, key=lambda each: -each.top)
        self._begun: dict[Block, Any] = {}

    def fill(self, number: int, values: dict[int, Any]) -> None:
        """Change a row's values. Rows come in order, and one with nothing of its own stays empty."""
        while self._coming and self._coming[-1].top <= number:
            block = self._coming.pop()
            self._begun[block] = values.get(block.left) if block.top == number else None
        if not self._begun:
            return
        self._begun = {block: value for block, value in self._begun.items() if block.bottom >= number}
        last = max(values, default=0)
        for block in self._begun:  # a covered cell may keep an old value, which nobody sees
            for at in range(block.left + (block.top == number), min(block.right, last) + 1):
                values.pop(at, None)
        if values:
            values |= {block.left: value for block, value in self._begun.items() if value is not None}
