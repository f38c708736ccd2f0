"""What one source declares, as the values of settings."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mcdcli.settings import DECLARATIONS
from mcdcli.settings.class_lists import distinct
from mcdcli.settings.options import flag_of

PICTURES, OUTPUTS = "pictures", "outputs"
IGNORE = "--declared ignore"
SCALING = ("pixels", "input_mean", "input_std")
PRESETS = {"imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), "signed": ((0.5,) * 3, (0.5,) * 3)}

Values = Iterator[tuple[str, Any]]


class UnsupportedError(ValueError):
    """mcdcli cannot follow what is declared. The message continues "SOURCE declares ..."."""


@dataclass(frozen=True)
class Statement:
    source: str
    topic: str  # how PICTURES are prepared, or what the OUTPUTS mean
    values: Mapping[str, Any] = field(default_factory=dict)
    obstacle: str | None = None  # why it cannot be followed; `values` then holds only a part
    loose: bool = False  # a list that merely lies beside the model, and may be another's

    @property
    def opening(self) -> str:
        """The source, to begin a sentence."""
        return self.source.replace("the metadata", "The metadata", 1)


def stated(source: str, topic: str, read: Values, loose: bool = False) -> Statement:
    """Make a statement from a generator of values, as far as that gets. In these files any key may hold any type."""
    values: dict[str, Any] = {}
    obstacle = None
    try:
        for name, value in read:
            values[name] = value if name == "classes" or value in (None, ()) else _parsed(name, value)
    except UnsupportedError as error:
        obstacle = str(error)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        obstacle = (
            f"something that cannot be read ({f'no {error}' if isinstance(error, KeyError) else error})"
        )
    if not values.keys() >= set(SCALING):  # a part of a scaling means nothing
        values = without(values, *SCALING)
    return Statement(source, topic, values, obstacle, loose)


def about_outputs(statements: Sequence[Statement]) -> list[Statement]:
    return [each for each in statements if each.topic == OUTPUTS]


def without(values: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _parsed(name: str, value: Any) -> Any:
    try:
        return DECLARATIONS[name].parse(value)
    except ValueError as error:
        raise ValueError(f"{flag_of(name)} {error}") from None


def classes(names: Sequence[str]) -> Values:
    """Yield the class names, unless they are only what libraries fill in: numbers, or LABEL_0 and so on."""
    if any(name.removeprefix("LABEL_") != str(at) for at, name in enumerate(names)):
        yield "classes", distinct(names)


def sizing(size: Sequence[int], resize: str, resize_to: int | None = None) -> Values:
    if resize_to is not None and resize_to < max(size):
        raise UnsupportedError(f"a crop of {max(size)} pixels from a picture of {resize_to}")
    if tuple(size) == (resize_to, resize_to):
        resize, resize_to = resize.replace("squash", "stretch"), None
    yield from {"size": list(size), "resize": resize, "resize_to": resize_to}.items()


def scaling(mean: Any = 0, std: Any = 1, factor: float = 1 / 255) -> Values:
    """Yield the plainest settings that give (level * factor - mean) / std."""
    figures = [
        [float(x) / factor for x in (each if isinstance(each, list | tuple) else [each])]
        for each in (mean, std)
    ]
    is_raw = max(figures[0]) > 255 or (not any(figures[0]) and set(figures[1]) == {1})
    means, stds = (tuple(float(f"{x / (1 if is_raw else 255):.10g}") for x in each) for each in figures)
    pixels = "raw" if is_raw else "unit"
    for name, preset in PRESETS.items():
        if not is_raw and alike(means, preset[0]) and alike(stds, preset[1]):
            pixels, means, stds = name, (), ()
    yield "pixels", pixels
    yield "input_mean", means if any(means) else ()
    yield "input_std", stds if set(stds) != {1} else ()


def alike(ours: Sequence[float], theirs: Sequence[float], slack: float = 1e-6) -> bool:
    """Tell whether two lists of figures are close. A single figure stands for every channel."""
    if len(ours) == 1 or len(theirs) == 1:
        ours, theirs = tuple(ours) * len(theirs), tuple(theirs) * len(ours)
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(math.isclose(a, b, rel_tol=slack, abs_tol=1e-9) for a, b in pairs)


def spelled(name: str, value: Any) -> str:
    """Spell a value as a flag. A long list of names is cut short."""
    if isinstance(value, bool) or value in (None, ()):
        return flag_of(name) if value else f"no {flag_of(name)}"
    parts = list(map(str, value)) if isinstance(value, tuple) else [str(value)]
    words = ("x" if name == "size" else ",").join(parts)
    if name == "classes" and len(words) > 60:
        return f"{flag_of(name)} {shlex.quote(words[:40])}... ({len(parts):,} names)"
    return f"{flag_of(name)} {shlex.quote(words)}"


def as_flags(values: Mapping[str, Any]) -> str:
    return " ".join(spelled(name, value) for name, value in values.items() if value)
