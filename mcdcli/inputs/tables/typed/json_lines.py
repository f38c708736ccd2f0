"""JSON Lines, streamed: by Arrow where a piece's lines are regular, else one by one."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.json

from mcdcli.errors import McdcliError
from mcdcli.inputs.limits import MAX_COLUMNS
from mcdcli.inputs.tables.cells import PIECE_BYTES, Cells, Piece, Selection, rows_per_piece
from mcdcli.inputs.tables.delimited.table import EmptyTableError
from mcdcli.inputs.tables.delimited.text_stream import TextStream
from mcdcli.inputs.tables.numbers import is_number
from mcdcli.inputs.tables.typed.fields import Field, Fields
from mcdcli.inputs.tables.typed.piece import read_columns, read_values
from mcdcli.inputs.tables.typed.table import SAMPLE_ROWS, SampledTable
from mcdcli.inputs.tables.typed.values import Flaw, column_of
from mcdcli.settings import Settings

Key: TypeAlias = tuple[str, ...]  # the way to a value, through nested objects
Line: TypeAlias = tuple[int, bytes]  # its number, and its text

_SAMPLE_BYTES, _FEWEST_LINES = 1 << 20, 5
_PIECE_BYTES = PIECE_BYTES // 2  # keys make lines long, and Arrow needs several times their size
_MOST_DEPTH = 8
_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}


@dataclass(frozen=True)
class JsonPiece:
    lines: list[bytes]
    numbers: list[int]
    fields: Fields
    keys: tuple[Key, ...]  # by a field's place
    schema: pa.Schema | None  # what Arrow is to expect; None where it cannot read these columns

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"line {self.numbers[row]}"

    def content(self, row: int, columns: Sequence[int] | None) -> bytes:
        record = _parsed(self.lines[row])
        if columns is None or isinstance(record, str):
            return self.lines[row]
        return ascii([_value(record, self.keys[each.place]) for each in self.fields.behind(columns)]).encode()

    def read(self, selection: Selection) -> Cells:
        return self._read_regular(selection) or self.read_one_by_one(selection)

    def read_one_by_one(self, selection: Selection) -> Cells:
        records = list(map(_parsed, self.lines))

        def values(field: Field) -> list[Any]:
            return [_value(record, self.keys[field.place]) for record in records]

        cells = read_values(values, self.fields, len(self), selection)
        cells.problems.update((row, each) for row, each in enumerate(records) if isinstance(each, str))
        return cells

    def _read_regular(self, selection: Selection) -> Cells | None:
        """Arrow would take an object that spans two lines, or two that share one."""
        if self.schema is None or not all(line[0] == 123 and line[-1] == 125 for line in self.lines):
            return None
        data = b"\n".join(self.lines)
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=self.schema, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)  # half a surrogate pair is no text
        except pa.ArrowInvalid:
            return None
        if len(table) != len(self):
            return None
        (batch,) = table.combine_chunks().to_batches()
        return read_columns(lambda field: batch[self.keys[field.place][0]], self.fields, len(self), selection)


class JsonTable(SampledTable):
    """The columns are the keys of the first lines. Those of a nested object are called outer.inner."""

    def __init__(self, stream: TextStream, name: str, settings: Settings, spreads: bool = True) -> None:
        self._stream, self._lines = stream, _lines_of(stream, settings.skip_rows or 0)
        self._head = next(_grouped(self._lines, SAMPLE_ROWS, _SAMPLE_BYTES, _FEWEST_LINES), [])
        if not self._head:
            raise EmptyTableError(f"{name} is empty.")
        parsed = [_parsed(text) for _, text in self._head]
        records = [each for each in parsed if not isinstance(each, str)]
        self._keys = _usual_keys(records)
        if not self._keys:
            raise McdcliError(
                f"{name} is not JSON Lines: line {self._head[0][0]} is {parsed[0] or 'an empty object'}. Write "
                'one whole object a line, as to_json(orient="records", lines=True) of pandas does.'
            )
        if len(self._keys) > MAX_COLUMNS:
            raise McdcliError(f"{name} has more than the limit of {MAX_COLUMNS:,} columns; drop some.")
        values = [[_value(record, key) for record in records] for key in self._keys]
        kinds = [_usual_kind(each) for each in values]
        self._kinds = [kind for kind, _ in kinds]
        depths = [
            depth if spreads and depth and _are_numbers(each) else 0
            for each, (_, depth) in zip(values, kinds, strict=True)
        ]
        self._is_list = [bool(depth) for _, depth in kinds]
        names = [".".join(key).encode(errors="backslashreplace").decode() for key in self._keys]
        super().__init__(pa.table(list(map(column_of, values, depths)), names), name, settings, spreads)

    def pieces(self, size: int, selection: Selection) -> Iterator[Piece]:
        schema, head, self._head = self._schema_for(selection), self._head, []
        size = rows_per_piece(size, len(selection.numeric) + len(selection.text))
        for lines in _grouped(chain(head, self._lines), size, _PIECE_BYTES):
            numbers, texts = map(list, zip(*lines, strict=True))
            yield JsonPiece(texts, numbers, self._fields, self._keys, schema)

    def share(self) -> float | None:
        return self._stream.share()

    def remarks(self) -> list[str]:
        legacy = f"{self._name} is not UTF-8 and was read as Windows-1252; --encoding names another."
        return [legacy] * self._stream.read_as_cp1252

    def close(self) -> None:
        self._stream.close()

    def _schema_for(self, selection: Selection) -> pa.Schema | None:
        as_text, types = self._fields.behind(selection.text), {}
        for field in (*self._fields.behind(selection.numeric), *as_text):
            key, kind = self._keys[field.place], self._kinds[field.place]
            kind = float if kind is int and field not in as_text else kind
            # Arrow and Python write fractions differently, and a cell's text must not depend on its piece.
            is_plain = field not in as_text or not (kind is float or self._is_list[field.place])
            if kind not in _ARROW_TYPES or key != (self._stored_names[field.place],) or not is_plain:
                return None
            types[key[0]] = _ARROW_TYPES[kind]
            for _ in field.shape:
                types[key[0]] = pa.list_(types[key[0]])
        return pa.schema(types) if types else None


def _lines_of(stream: TextStream, skipped: int) -> Iterator[Line]:
    lines = chain.from_iterable(map(bytes.splitlines, stream.chunks()))
    for number, line in enumerate(lines, start=1):
        # Files that were joined keep their byte order marks, and lines cut from one list their commas.
        if number > skipped and (text := line.removeprefix(b"\xef\xbb\xbf").strip().removesuffix(b",")):
            yield number, text


def _grouped(lines: Iterator[Line], most: int, most_bytes: int, fewest: int = 1) -> Iterator[list[Line]]:
    group, size = [], 0
    for line in lines:
        group.append(line)
        size += len(line[1])
        if len(group) == most or (size >= most_bytes and len(group) >= fewest):
            yield group
            group, size = [], 0
    if group:
        yield group


def _parsed(line: bytes) -> dict[str, Any] | str:
    """Or what is wrong with it."""
    try:
        record = _DECODER.decode(line.decode())
    except json.JSONDecodeError as error:
        return f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1})"
    except (ValueError, RecursionError):
        return "JSON that is nested too deep, or has an endless number"
    return record if isinstance(record, dict) else "no JSON object"


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        found |= {key: Flaw("two values") for key, count in counts.items() if count > 1}
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _value(record: Any, key: Key) -> Any:
    for part in key:
        if not isinstance(record, dict):
            return record if isinstance(record, Flaw) else None
        record = record.get(part)
    return record


def _keys_of(record: dict[str, Any], above: Key = ()) -> Iterator[Key]:
    for name, value in record.items():
        if isinstance(value, dict) and len(above) < _MOST_DEPTH:
            yield from _keys_of(value, (*above, name))
        else:
            yield (*above, name)


def _usual_keys(records: list[dict[str, Any]]) -> tuple[Key, ...]:
    """In the order of the fullest lines: were the first to lack a key, features would change places."""
    orders = Counter(tuple(_keys_of(record)) for record in records)
    ranked = sorted(orders, key=lambda order: (-len(order), -orders[order]))
    keys = dict.fromkeys(chain.from_iterable(ranked))
    objects = {key[:at] for key in keys for at in range(1, len(key))}
    return tuple(key for key in keys if key not in objects)


def _usual_kind(values: list[Any]) -> tuple[type | None, int]:
    """The type of most values, and how deep in lists they lie."""
    found = Counter[tuple[type, int]]()
    for value, depth in map(_innermost, values):
        if value is not None:
            found[type(value), depth] += 1
    if not found:
        return float, 0
    kind, depth = found.most_common(1)[0][0]
    return float if kind is int and (float, depth) in found else kind, depth


def _are_numbers(values: list[Any]) -> bool:
    """Lists of anything else are text."""
    first = [value for value, _ in map(_innermost, values) if value is not None]
    return sum(isinstance(each, int | float) or is_number(str(each)) for each in first) * 2 > len(first)


def _innermost(value: Any) -> tuple[Any, int]:
    """The first that is not null, and how deep in lists it lies."""
    depth = 0
    while isinstance(value, list) and depth < _MOST_DEPTH:
        value, depth = next((each for each in value if each is not None), None), depth + 1
    return value, depth
