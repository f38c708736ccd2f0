"""Parsers from a flag's text, a TOML value or a Python keyword to a setting's value.

A parser turns text into the value's type, and msgspec checks its type and range. Each raises ValueError with words
that continue "--flag ...".
"""

import codecs
import difflib
import math
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from mcdcli.settings.encodings import encoding_of
from mcdcli.types import FURTHER_MEASURES, MEASURES

Parser = Callable[[Any], Any]
AUTO = 0  # in the place of T, until the model's work has been counted
_MOST_TEXT_BYTES = 64 << 20  # above a policy for the widest table
_LARGEST = 2**63 - 1

Name = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0)]
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
AboveZero = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
_Fraction = Annotated[float, Meta(gt=0, lt=1)]
_Share = Annotated[float, Meta(gt=0, le=1)]
_Architecture = Annotated[str, Meta(pattern=r"\A(timm|torchvision):[\w.-]+\Z")]
_Device = Annotated[str, Meta(pattern=r"\A(auto|cpu|mps|cuda(:\d+)?)\Z")]


def validated(value: Any, kind: Any, expected: str, shown: str) -> Any:
    """Return the value if it is of this kind. Otherwise say what was `expected`, and what the user gave."""
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError):  # a shell may hand over bytes that are no text
        raise ValueError(f"takes {expected}, not {shown}") from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return the known word that is most like this one."""
    return difflib.get_close_matches(word, list(known), n=1, cutoff=0)[0]


def whole(least: int, most: int = _LARGEST, otherwise: str = "") -> Parser:
    """Make a parser of whole numbers in a range. `otherwise` names what else the flag takes."""
    span = f"from {least} to {most:,}" if most < _LARGEST else f"of {least} or more"

    def parse(value: Any) -> Any:
        is_digits = isinstance(value, str) and re.fullmatch(r"\s*[-+]?\d+\s*", value)
        if is_digits or (isinstance(value, Integral) and not isinstance(value, bool)):  # NumPy's too
            value = int(value)
        kind = Annotated[int, Meta(ge=least, le=most)]
        return validated(value, kind, f"a whole number {span}{otherwise}", repr(value))

    return parse


def passes(value: Any) -> int:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return AUTO
    return int(whole(2, 100_000, ", or auto")(value))


def float_or_nan(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return math.nan


def number(value: Any) -> float:
    return float(validated(float_or_nan(value), Finite, "a finite number with a decimal point", repr(value)))


def above_zero(value: Any) -> float:
    return float(validated(number(value), AboveZero, "a number above 0", str(value)))


def fraction(value: Any) -> float:
    return float(validated(number(value), _Fraction, "a number between 0 and 1, both excluded", str(value)))


def share(value: Any) -> float:
    return float(validated(number(value), _Share, "a share above 0 and up to 1, such as 0.05", str(value)))


def pattern(value: Any) -> str:
    try:
        groups = re.compile(text(value)).groups
    except re.error as error:
        raise ValueError(f"takes a regular expression, and {value!r} is none: {error}") from None
    if not groups:
        raise ValueError(
            f"needs brackets around the part that names the case, as in '(\\d+)_'; {value!r} has none"
        )
    return text(value)


def switch(value: Any) -> bool:
    return bool(validated(value, bool, "true or false", repr(value)))


def text(value: Any) -> str:
    is_text = isinstance(value, str | Integral) and not isinstance(value, bool)  # a class may be called 1
    return str(validated(str(value) if is_text else value, Name, "a name", repr(value)))


def unless_empty(parse: Parser) -> Parser:
    """Take empty text as not given, since scripts pass an empty variable for a flag that they do not need."""
    return lambda value: None if isinstance(value, str) and not value else parse(value)


def choice(*options: str) -> Parser:
    def parse(value: Any) -> Any:
        word = value.strip().lower() if isinstance(value, str) else value
        return validated(word, Literal[options], f"one of {', '.join(options)}", repr(value))

    return parse


def path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise ValueError(f"takes a path, not {value!r}")
    return Path(os.path.expanduser(value))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def each(parse: Parser) -> Parser:
    """Make a parser of one value or a list of them."""
    return lambda value: tuple(parse(part) for part in _listed(value))


def commas(parse: Parser) -> Parser:
    """Make a parser of a list, or of text with commas between the values."""
    return lambda value: each(parse)(
        [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    )


def repeated(texts: Iterable[str]) -> list[str]:
    return [each for each, count in Counter(texts).items() if count > 1]


def names(value: Any) -> tuple[str, ...]:
    parsed: tuple[str, ...] = commas(text)(value)
    if twice := repeated(parsed):
        raise ValueError(f"names {twice[0]!r} twice")
    return parsed


def read_text(file: Path) -> str:
    """Read a small text file, in whichever encoding an editor saved it."""
    try:
        with file.open("rb") as opened:
            data = opened.read(_MOST_TEXT_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from error
    if len(data) > _MOST_TEXT_BYTES:
        raise ValueError(
            f"cannot read {file}: it is over the limit of {_MOST_TEXT_BYTES >> 20} MiB; check the path"
        )
    try:
        encoding = encoding_of(data)
    except ValueError as error:
        raise ValueError(f"cannot read {file}: {error}; save the text as UTF-8") from error
    return data.decode(encoding, errors="replace").removeprefix("\ufeff")


def size(value: Any) -> tuple[int, int]:
    parts = re.split(r"[xX×,]", value) if isinstance(value, str) else _listed(value)
    try:
        sides = [whole(1, 16384)(part) for part in parts]
    except ValueError:
        sides = []
    if len(sides) not in (1, 2):
        raise ValueError(f"takes N or HxW, from 1 to 16,384 pixels a side, not {value!r}")
    return sides[0], sides[-1]


def levels(value: Any) -> tuple[float, ...]:
    ends: tuple[float, ...] = commas(number)(value)
    if ends and (len(ends) != 2 or ends[0] >= ends[1]):
        raise ValueError(f"takes LOW,HIGH with the lower first, such as 0,4095, not {value!r}")
    return ends


def measure(value: Any) -> Any:
    return choice(*MEASURES, *FURTHER_MEASURES)(value.replace("-", "_") if isinstance(value, str) else value)


def thresholds(value: Any) -> tuple[tuple[str, float], ...]:
    found: dict[str, float] = {}
    for entry in value.items() if isinstance(value, Mapping) else _listed(value):
        for measure, limit in _threshold_pairs(entry):
            measure = measure.strip().lower().replace("-", "_") or "std"
            if measure not in (known := MEASURES + FURTHER_MEASURES):
                raise ValueError(f"knows no measure {measure!r}; the nearest is {suggestion(measure, known)}")
            if measure in found:
                raise ValueError(f"is given twice for {measure}")
            if number(limit) < 0:
                raise ValueError(f"takes a limit of 0 or more, not {limit}")
            found[measure] = number(limit)
    return tuple(found.items())


def _threshold_pairs(entry: Any) -> list[tuple[str, Any]]:
    if isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[0], str):
        return [(entry[0], entry[1])]
    if not isinstance(entry, str):
        return [("std", entry)]
    # Only a comma before a name separates two thresholds: "0,1" is a mistyped number.
    return [part.rpartition("=")[::2] for part in re.split(r",(?=\s*[A-Za-z])", entry)]


def delimiter(value: Any) -> str:
    spelled = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
    character = spelled.get(text(value).lower(), text(value))
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise ValueError(f"takes one ASCII character, or tab, comma, semicolon or pipe, not {value!r}")
    return character


def encoding(value: Any) -> str:
    try:
        "".encode(text(value))
        return codecs.lookup(text(value)).name
    except LookupError:
        raise ValueError(f"takes an encoding such as utf-8, utf-16 or cp1252, not {value!r}") from None


def device(value: Any) -> str:
    return str(validated(str(value).lower(), _Device, "auto, cpu, cuda, cuda:N or mps", repr(value)))


def architecture(value: Any) -> str:
    return str(validated(value, _Architecture, "timm:NAME or torchvision:NAME", repr(value)))


_TIME_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def moment(given: Any) -> datetime:
    """Parse a date or time, local unless it names a zone; or a span back from now, such as 24h."""
    written = str(given)
    try:
        if span := re.fullmatch(r"(\d+(?:\.\d+)?) ?([mhdw])", written.strip().lower()):
            return datetime.now(UTC) - timedelta(**{_TIME_UNITS[span[2]]: float(span[1])})
        return datetime.fromisoformat(written.strip()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            f"takes a time such as 2025-03-01, 2025-03-01T08:00, 24h or 7d, not {written!r}"
        ) from None
