"""Numbers as people write them, and which decimal mark a table uses."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mcdcli.inputs.tables.dialect import DialectError, UsualDialect
from mcdcli.settings.missing_values import MISSING

# Spreadsheets write these in the user's language.
_TRUTHS = dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), 1.0)
_TRUTHS |= dict.fromkeys(("false", "no", "falsch", "faux", "falso", "onwaar"), 0.0)
_NOT_FINITE = frozenset({"inf", "-inf", "+inf", "infinity", "-infinity", "∞", "-∞"})
_OTHERS_DELIMITER: dict[str | None, str] = {".": ";", ",": ","}
_NO_POLICY = UsualDialect()
_SEPARATORS = " \u00a0\u202f\u2009'’"
_TO_ASCII = str.maketrans("−–－＋．，０１２３４５６７８９", "---+.,0123456789")


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    groups = rf"[1-9]\d{{0,2}}(?:[{_SEPARATORS}]\d{{3}})+|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if other == "," else ""
    plain = rf"(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    return re.compile(rf"[-+]?(?:(?>{plain})|(?:{groups}{lakhs})(?:[{mark}]\d*)?)", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {".": str.maketrans("", "", _SEPARATORS + ","), ",": str.maketrans(",", ".", _SEPARATORS + ".")}


@dataclass(frozen=True)
class NumberStyle:
    mark: str | None = "."  # None: the first rows held only whole numbers
    grouped: bool = False  # whether the other mark, before three digits, surely separates thousands

    def parse(self, cell: str) -> float:
        """Parse a cell. Whatever is not one unambiguous number gives NaN."""
        found = _readings(cell)
        if not found:
            return _TRUTHS.get(cell.strip().lower(), math.nan)
        if _is_ambiguous(found) and not (self.mark and (self.grouped or self.mark in cell)):
            return math.nan
        return found.get(self.mark, math.nan) if self.mark else next(iter(found.values()))

    def complaint(self, cell: str, column: str) -> str:
        """Say what is wrong with a cell that gave no finite number."""
        if not cell.strip():
            return f"empty cell in column {column}"
        words = f"{quoted(cell)} in column {column}"
        found = _readings(cell)
        if _is_ambiguous(found):
            return f"{words} may hold a decimal mark or a thousands separator; --decimal settles it"
        if found and self.mark and self.mark not in found:
            return f'{words}, but the decimal mark is "{self.mark}" (see --decimal)'
        return words


def quoted(cell: str) -> str:
    return f'"{cell}"' if len(cell) <= 40 else f'"{cell[:37]}..."'


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number under either decimal mark."""
    cell = cell.strip().translate(_TO_ASCII)
    return bool(_PATTERNS["."].fullmatch(cell) or _PATTERNS[","].fullmatch(cell))


def is_value(cell: str) -> bool:
    return is_number(cell) or cell.strip().lower() in _TRUTHS


def is_word(cell: str) -> bool:
    """Tell whether a cell could be a column's name: it is neither a value nor a missing one."""
    cell = cell.strip()
    is_error = cell.startswith("#") and cell.endswith(("!", "?"))  # a spreadsheet's #DIV/0!
    return not (cell in MISSING or cell.lower() in _NOT_FINITE or is_error or is_value(cell))


def proven_marks(cells: Sequence[str]) -> set[str]:
    """Return the decimal marks without which some cell is no number."""
    return {mark for found in map(_readings, cells) if len(found) == 1 for mark in found}


def guess_style(
    columns: Mapping[str, Sequence[str]], delimiter: str, table: str, usual: UsualDialect = _NO_POLICY
) -> NumberStyle:
    """Guess the decimal mark from the first cells of the numeric columns.

    1,5 and 1.234,5 prove a comma; 1,234 proves nothing.
    The `usual` mark, a policy's, is taken on a single proof. It also decides where nothing is proven
    and the other mark is absent, unless the delimiter is the one that goes with the other mark.
    """
    proofs = {mark: Counter[str]() for mark in ".,"}
    examples: dict[str, str] = {}
    ambiguous: dict[str, list[str]] = {".": [], ",": []}
    contested = all(any(mark in "".join(cells) for cells in columns.values()) for mark in ".,")
    for name, cells in columns.items():
        for cell in cells:
            if not contested and max(proofs["."].total(), proofs[","].total()) >= 3:
                break
            if "," not in cell and "." not in cell:
                continue
            found = _readings(cell)
            if len(found) == 1:
                (mark,) = found
                proofs[mark][name] += 1
                examples.setdefault(mark, f"{quoted(cell)} in column {name}")
            elif _is_ambiguous(found):
                ambiguous["," if "," in cell else "."].append(f"{quoted(cell)} in column {name}")
    mark, other = sorted(".,", key=lambda each: -proofs[each].total())
    proven, against = proofs[mark].total(), proofs[other].total()
    if against and (proven < 3 * against or any(n > proofs[mark][at] + 1 for at, n in proofs[other].items())):
        raise DialectError(
            f"{table} mixes decimal marks: {examples['.']}, but {examples[',']}",
            "Correct the file, or choose one with --decimal; rows with the other are then referred.",
        )
    if not proven and delimiter == "," and not ambiguous[","]:
        return NumberStyle(".")  # a decimal comma would have needed quotes
    unsettled = ambiguous[other] if proven else ambiguous[","] + ambiguous["."]
    is_foreign = delimiter == _OTHERS_DELIMITER.get(usual.decimal) and delimiter != usual.delimiter
    if usual.decimal and not (proven or is_foreign) and unsettled and unsettled == ambiguous[usual.decimal]:
        return NumberStyle(usual.decimal)
    if proven and not against and mark == usual.decimal:
        return NumberStyle(mark, grouped=True)
    if proven < min(3, len(unsettled)):
        raise DialectError(
            f"In {table}, {unsettled[0]} may hold a decimal mark or a thousands separator",
            "Say which mark is the decimal one: --decimal . or --decimal ,",
        )
    if not proven:
        return NumberStyle(None)
    return NumberStyle(mark, grouped=not against and (proven >= 3 or bool(unsettled)))


def _readings(cell: str) -> dict[str, float]:
    """Return the cell's value under each decimal mark that gives it one."""
    cell = cell.strip().translate(_TO_ASCII)
    return {
        mark: float(cell.translate(_TO_PYTHON[mark]))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(cell)
    }


def _is_ambiguous(readings: Mapping[str, float]) -> bool:
    return len(set(readings.values())) > 1
