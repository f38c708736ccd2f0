"""Which of a file's arrays goes to each of the model's inputs, and which are columns."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from mcdcli.errors import UsageError
from mcdcli.inputs.arrays.shapes import Fit, demand, fit_of, narrowed, remedy
from mcdcli.inputs.arrays.stored import Stored
from mcdcli.inputs.encoders.pixels import spelled
from mcdcli.inputs.source import Opening
from mcdcli.inputs.tables.columns import folded, listed
from mcdcli.records import STRING, InputSpec, Shape, Shapes
from mcdcli.settings import Settings


class MisfitError(Exception):
    """A sound file that does not suit the model. The message is fit for a row's detail."""


@dataclass(frozen=True)
class Feed:
    array: Stored
    fit: Fit


@dataclass(frozen=True)
class Binding:
    specs: tuple[InputSpec, ...]
    settings: Settings
    apart: frozenset[str]  # folded names of arrays that are never taken for an input unasked

    @classmethod
    def of(cls, opening: Opening) -> Self:
        settings, names = opening.settings, [spec.name for spec in opening.specs]
        for name, arrays in settings.input:
            if name not in names:
                raise UsageError(f"--input names {name!r}, but the model's inputs are {listed(names)}.")
            if len(arrays) > 1 and settings.origin("input") == "flag":
                raise UsageError(
                    f"--input {shlex.quote(name)} takes one array; join {listed(arrays)} before saving them."
                )
        apart = ("id", "label", settings.id_column or "", *settings.ignore_columns, *opening.not_features)
        specs = opening.specs if len(names) > 1 else [narrowed(spec, settings) for spec in opening.specs]
        lean = replace(
            settings, policy=None, superseded=None, layers={"flag": settings.layers.get("flag", {})}
        )
        return cls(tuple(specs), lean, frozenset(map(_key, filter(None, (*apart, *opening.kept_columns)))))

    def shaped(self, shapes: Shapes) -> Self:
        """A run has one shape for each input, also where the model would take others."""
        return replace(
            self, specs=tuple(replace(s, shape=each) for s, each in zip(self.specs, shapes, strict=True))
        )

    def feeds(self, arrays: Sequence[Stored], stacked: bool) -> list[Feed]:
        """In the order of the model's inputs. If `stacked`, the first axis counts items."""
        feeds = [self._feed(self._array_for(spec, arrays, stacked), spec, stacked) for spec in self.specs]
        if stacked and len({feed.array.shape[0] for feed in feeds}) > 1:
            counts = ", ".join(f"{feed.array.name} has {feed.array.shape[0]:,}" for feed in feeds)
            raise MisfitError(f"the arrays differ in their number of items: {counts}")
        return feeds

    def _array_for(self, spec: InputSpec, arrays: Sequence[Stored], stacked: bool) -> Stored:
        if len(self.specs) == 1 and not arrays[0].name:
            return arrays[0]
        bound = dict(self.settings.input).get(spec.name, ())
        if len(bound) == 1 and (found := array_called(bound[0], arrays)):
            return found
        if bound and self.settings.origin("input") == "flag" and arrays[0].name:
            raise MisfitError(f"--input names the array {bound[0]}, but the file holds {described(arrays)}")
        if len(bound) == 1:  # any other array might be the same data before some processing
            raise MisfitError(
                f"the settings name the array {bound[0]}, but the file holds {described(arrays)}; save the "
                "right one under that name"
            )
        return array_called(spec.name, arrays) or self._only_one(spec, arrays, stacked)

    def _only_one(self, spec: InputSpec, arrays: Sequence[Stored], stacked: bool) -> Stored:
        if len(self.specs) > 1:
            raise MisfitError(
                f"no array feeds the model's input {spec.name}, since the file holds {described(arrays)}; "
                f"save an .npz with one of that name, or add --input {shlex.quote(f'{spec.name}=ARRAY')}"
            )
        free = [each for each in arrays if _key(each.name) not in self.apart]
        fitting = [each for each in free if _suits(each, spec) and self._fit(each, spec, stacked)]
        # Where none fits, the complaint is about the one that is surely meant.
        meant = fitting or [each for each in free if len(each.shape) > stacked] or free
        if len(meant) != 1:
            raise MisfitError(
                f"the file holds {described(arrays)}, and the model takes {demand(spec)}; "
                f"say which array is meant with --input {shlex.quote(f'{spec.name}=ARRAY')}"
            )
        return meant[0]

    def _fit(self, array: Stored, spec: InputSpec, stacked: bool) -> Fit | None:
        return fit_of(array.shape[stacked:], spec, self.settings) if len(array.shape) >= stacked else None

    def _feed(self, array: Stored, spec: InputSpec, stacked: bool) -> Feed:
        array.check()
        taker = f"the model's input {spec.name}" if len(self.specs) > 1 else "the model"
        if not _suits(array, spec):
            wanted = "text" if spec.dtype == STRING else "numbers"
            raise MisfitError(f"{array} holds {array.dtype.name} values, but {taker} takes {wanted}")
        if fit := self._fit(array, spec, stacked):
            return Feed(array, fit)
        shape: Shape = array.shape[stacked:]
        items = f", so each item is {spelled(shape)}" if stacked and len(array.shape) > 1 else ""
        advice = remedy(shape, spec)
        if stacked and "--" not in advice:
            advice = remedy(array.shape, spec)
        elif not stacked and self._fit(array, spec, True):
            advice = "a file of many items must be named itself, apart from folders and from files of one"
        raise MisfitError(
            f"{array} is shaped {spelled(array.shape)}{items}, but {taker} takes {demand(spec)}; {advice}"
        )


def array_called(name: str, arrays: Sequence[Stored]) -> Stored | None:
    """An exact match wins, so that x and X stay apart."""
    alike = [each for each in arrays if each.name and _key(each.name) == _key(name)]
    return next((each for each in alike if each.name == name), alike[0] if len(alike) == 1 else None)


def described(arrays: Sequence[Stored]) -> str:
    return listed([f"{each.name or 'one array'} ({spelled(each.shape)})" for each in arrays], 12)


def _suits(array: Stored, spec: InputSpec) -> bool:
    return array.holds_texts if spec.dtype == STRING else array.holds_numbers


def _key(name: str) -> str:
    """Exporters turn the other marks in an input's name into underscores."""
    return folded(re.sub(r"\W", "_", name))
