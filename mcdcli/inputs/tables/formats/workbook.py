"""One sheet of an .xlsx workbook, as its cells are stored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from mcdcli.errors import McdcliError
from mcdcli.inputs.tables.columns import folded
from mcdcli.inputs.tables.fields import Field
from mcdcli.inputs.tables.formats.headers import Top, column_names, find_top, whole_header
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
from mcdcli.inputs.tables.formats.sheets import SAMPLE_ROWS, UNCALCULATED, Block, Row, Workbook
from mcdcli.inputs.tables.numbers import quoted
from mcdcli.inputs.tables.values import MIXED, Flaw, text_of
from mcdcli.settings import Settings

_VALUE_BYTES = 32  # of a number in Python
_HEADER_ROWS = 4  # at most


class SheetReader(UntypedReader):
    """Finds titles and the header as in delimited text."""

    def __init__(self, file: TableFile) -> None:
        self._book, self._done = Workbook(file.path), 0
        file.opened.callback(self.close)
        self._sheet, self._remarks = self._book.sheet(file.settings.sheet)
        self._rest = self._book.rows(self._sheet, file.settings.skip_rows or 0)
        names = self._find_columns(file.name, file.settings, file.known)
        self._first = [values for _, values in self._data(iter(self._head), len(names))]
        super().__init__(file.name, names, [MIXED] * len(names))

    def first_values(self, place: int) -> list[Any]:
        return [row[place] for row in self._first]

    def batches(self, size: int, request: Request) -> Iterator[Batch]:
        width = len(self.names)
        size = max(1, min(size, BATCH_BYTES // _VALUE_BYTES // width))
        rows = self._data(chain(self._head, self._rest), width)
        while some := list(islice(rows, size)):
            numbers, values = zip(*some, strict=True)
            self._done = numbers[-1]
            yield Batch(values, numbers, partial(_parse, request), _spell)

    def share(self) -> float | None:
        stated = self.expected_rows()
        return min(1.0, self._done / stated) if stated else None

    def expected_rows(self) -> int | None:
        return int(self._sheet.max_row or 0)

    def remarks(self) -> list[str]:
        return self._remarks

    def close(self) -> None:
        self._book.close()

    def _find_columns(self, name: str, settings: Settings, known: set[str]) -> list[str]:
        head = list(islice(self._rest, SAMPLE_ROWS))
        if not head:
            what = "has nothing left after --skip-rows; lower it" if settings.skip_rows else "is empty"
            raise EmptyTableError(f"{name} {what}.")
        self._margin = min(next(at for at, each in enumerate(row) if each is not None) for _, row in head)
        width = max(len(row) for _, row in head) - self._margin
        texts = [[_shown(each) for each in self._fitted(row, width)] for _, row in head]
        top = find_top(texts, known, settings.skip_rows is None, settings.no_header, name)
        if top.has_header:
            top = self._with_merged_rows(top, head, texts, known)
        header, top = whole_header(texts, top, known)
        self.has_header, start = top.has_header, top.start
        if start:
            self._remarks.append(
                f"{name}: the table starts in row {head[start][0]}, below {quoted(max(texts[0], key=bool))}; "
                "--skip-rows overrides that."
            )
        self._head, self._header = head[top.data :], head[start][1] if self.has_header else None
        if UNCALCULATED in (self._header or ()):
            raise McdcliError(f"The header of {name} holds {UNCALCULATED.what}{UNCALCULATED.remedy}.")
        return column_names(header, texts[top.data :])

    def _with_merged_rows(self, top: Top, head: list[Row], texts: list[list[str]], known: set[str]) -> Top:
        """Extend the header over the rows that its cells are merged with, and pick the one that has the names."""
        number = head[top.start][0]
        merges = self._book.merges(self._sheet)

        def cell(row: list[Any], block: Block) -> str:
            return "".join(map(_shown, row[block.left - 1 : block.left]))

        tall = [
            block
            for block in merges
            if block.top <= number <= block.bottom < block.top + _HEADER_ROWS
            # A note beside the table has nothing below it.
            and any(at > block.bottom and cell(row, block) for at, row in head)
        ]
        # A caption may be merged down beside rows of data. A header has a known name, or groups of columns.
        named = [block for block in tall if folded(cell(head[top.start][1], block)) in known - {""}]
        groups = [each for each in merges if each.left < each.right and each not in tall]
        tall = named or [
            block
            for block in tall
            if block.bottom == number or any(block.top <= each.top < block.bottom for each in groups)
        ]
        rows = [at for at, (each, _) in enumerate(head) if any(b.top <= each <= b.bottom for b in tall)]
        if not rows:
            return top

        def merit(at: int) -> tuple[int, int, int]:
            return sum(folded(cell) in known for cell in texts[at]), sum(map(bool, texts[at])), at

        start = max(rows, key=merit)
        return replace(top, start=start, below=rows[-1] - start)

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
