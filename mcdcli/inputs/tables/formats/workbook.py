"""One sheet of an .xlsx workbook, as its cells are stored."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any, TypeAlias

import openpyxl

from mcdcli.errors import McdcliError, UsageError, is_our_bug
from mcdcli.inputs.file_types import MAX_WORKBOOK_BYTES
from mcdcli.inputs.tables.columns import folded, listed
from mcdcli.inputs.tables.fields import Field
from mcdcli.inputs.tables.formats.headers import column_names, find_top
from mcdcli.inputs.tables.formats.reader import (
    BATCH_BYTES,
    Batch,
    EmptyTableError,
    Parsed,
    Request,
    TableFile,
    UntypedReader,
    parse_values,
)
from mcdcli.inputs.tables.numbers import is_word, quoted
from mcdcli.inputs.tables.values import Flaw, column_of, text_of
from mcdcli.settings import Settings

Row: TypeAlias = tuple[int, list[Any]]  # its number in the sheet, and its values

_SAMPLE_ROWS = 200
_VALUE_BYTES = 32  # of a number in Python
_SHEET_ROWS = 1 << 20  # the most that the format allows
_UNCALCULATED = Flaw(
    "a formula with no stored result", "; recalculate the workbook in a spreadsheet, and save it"
)
_STALE = re.compile(rb'fullCalcOnLoad="(1|true)"')


class SheetReader(UntypedReader):
    """Finds titles and the header as in delimited text."""

    def __init__(self, file: TableFile) -> None:
        self._book, self._done = _Workbook(file.path), 0
        file.opened.callback(self.close)
        self._sheet, self._remarks = self._book.sheet(file.settings.sheet)
        self._rest = self._book.rows(self._sheet, file.settings.skip_rows or 0)
        names = self._find_columns(file.name, file.settings, file.known)
        first = [values for _, values in self._data(iter(self._head), len(names))]
        super().__init__(
            file.name, names, [column_of([row[at] for row in first]) for at in range(len(names))]
        )

    def batches(self, size: int, request: Request) -> Iterator[Batch]:
        width = len(self.names)
        size = max(1, min(size, BATCH_BYTES // _VALUE_BYTES // width))
        rows = self._data(chain(self._head, self._rest), width)
        while some := list(islice(rows, size)):
            numbers, values = zip(*some, strict=True)
            self._done = numbers[-1]
            yield Batch(values, numbers, partial(_parse, request), _spell)

    def share(self) -> float | None:
        stated = self._book.stated_rows[self._sheet.title]
        return min(1.0, self._done / stated) if stated else None

    def expected_rows(self) -> int | None:
        return int(self._book.stated_rows[self._sheet.title] or 0)

    def remarks(self) -> list[str]:
        return self._remarks

    def close(self) -> None:
        self._book.close()

    def _find_columns(self, name: str, settings: Settings, known: set[str]) -> list[str]:
        head = list(islice(self._rest, _SAMPLE_ROWS))
        if not head:
            what = "has nothing left after --skip-rows; lower it" if settings.skip_rows else "is empty"
            raise EmptyTableError(f"{name} {what}.")
        self._margin = min(next(at for at, each in enumerate(row) if each is not None) for _, row in head)
        width = max(len(row) for _, row in head) - self._margin
        texts = [[_shown(each) for each in self._fitted(row, width)] for _, row in head]
        top = find_top(texts, known, settings.skip_rows is None, settings.no_header, name)
        self.has_header, start = top.has_header, top.start
        if start:
            self._remarks.append(
                f"{name}: the table starts in row {head[start][0]}, below {quoted(max(texts[0], key=bool))}; "
                "--skip-rows overrides that."
            )
        self._head, self._header = head[top.data :], head[start][1] if self.has_header else None
        if _UNCALCULATED in (self._header or ()):
            raise McdcliError(f"The header of {name} holds {_UNCALCULATED.what}{_UNCALCULATED.remedy}.")
        return column_names(texts[start] if self.has_header else None, texts[top.data :])

    def _data(self, rows: Iterator[Row], width: int) -> Iterator[Row]:
        """Yield the data rows. Cells cannot shift as in text, so a note beside the table harms no row."""
        last = None
        for number, row in rows:
            values = self._fitted(row, width)
            if (row != self._header or width == 1) and values.count(None) < width:
                if last and number > last + 1:
                    self.skipped_line = self.skipped_line or last + 1
                last = number
                yield number, values

    def _fitted(self, row: list[Any], width: int) -> list[Any]:
        values = row[self._margin : self._margin + width]
        return values + [None] * (width - len(values))


def _parse(request: Request, rows: Sequence[list[Any]]) -> Parsed:
    return parse_values(request, lambda place: [row[place] for row in rows])


def _spell(rows: Sequence[list[Any]], row: int, fields: Sequence[Field] | None) -> bytes:
    return ascii(rows[row] if fields is None else [rows[row][field.place] for field in fields]).encode()


def _shown(value: Any) -> str:
    """Spell a cell for the search for the header, where a formula counts as a number."""
    return "0" if isinstance(value, Flaw) else text_of(value)


class _Workbook:
    def __init__(self, name: str) -> None:
        self._name, self._open = name, ExitStack()
        # It remarks on styles and extensions that it would drop in saving.
        warnings.filterwarnings("ignore", module="openpyxl")
        with self._explained():
            with zipfile.ZipFile(name) as archive:
                size = sum(each.file_size for each in archive.infolist() if "/media/" not in each.filename)
                if size > MAX_WORKBOOK_BYTES:
                    raise McdcliError(
                        f"{name} unpacks to {size >> 20:,} MiB, and the limit for a workbook is "
                        f"{MAX_WORKBOOK_BYTES >> 20} MiB. Save the sheet as CSV or Parquet, which have none."
                    )
                # A program that cannot calculate stores 0 for each formula, and asks the spreadsheet to.
                self._is_stale = bool(_STALE.search(archive.read("xl/workbook.xml")))
            self._sheets = self._load(results=False)
        self.stated_rows = {each.title: each.max_row for each in self._sheets}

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
            [each for each in row if each is not None] for _, row in islice(self.rows(sheet), _SAMPLE_ROWS)
        )
        return all(len(row) == 1 and isinstance(row[0], str) and is_word(row[0]) for row in rows)

    def rows(self, sheet: Any, skipped: int = 0) -> Iterator[Row]:
        """Yield the rows that hold something, without the empty cells at their end."""
        results: Iterator[Any] | None = None
        with self._explained():
            sheet.reset_dimensions()  # some programs state too few rows, and the rest would be lost
            for number, cells in enumerate(sheet.iter_rows(min_row=skipped + 1), start=skipped + 1):
                if number > _SHEET_ROWS:
                    raise ValueError(f"it has a row {number:,}")
                if results is None and any(cell.data_type == "f" for cell in cells):
                    # openpyxl gives formulas or their results, and only both show which results are missing.
                    (computed,) = (each for each in self._load(results=True) if each.title == sheet.title)
                    computed.reset_dimensions()
                    results = computed.iter_rows(min_row=number)
                stored = cells if results is None else next(results)
                values = [self._value(*both) for both in zip(cells, stored, strict=True)]
                while values and values[-1] is None:
                    values.pop()
                if values:
                    yield number, values

    def _value(self, cell: Any, stored: Any) -> Any:
        value = stored.value
        if cell.data_type == "f" and (value is None or (self._is_stale and value == 0)):
            return None if stored.data_type == "str" else _UNCALCULATED  # a result may be the empty text
        if isinstance(value, str):
            return value.strip() or None
        if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
            return str(value).removesuffix(" 00:00:00")
        if type(value) is int and value >= 0 and cell.has_style and set(cell.number_format) == {"0"}:
            return (
                value if len(str(value)) >= len(cell.number_format) else f"{value:0{len(cell.number_format)}}"
            )
        return value

    def _load(self, results: bool) -> list[Any]:
        """Load the sheets from an open file, since openpyxl would judge a path by its suffix."""
        file = self._open.enter_context(open(self._name, "rb"))  # noqa: SIM115
        return list(
            openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False).worksheets
        )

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
