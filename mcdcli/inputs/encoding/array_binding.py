"""Which of a file's arrays each of the model's inputs takes."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from mcdcli.errors import UsageError
from mcdcli.inputs.arrays.reader import ArrayHeader, decoded
from mcdcli.inputs.encoding.flags import check_input_names
from mcdcli.inputs.encoding.pixels import spelled
from mcdcli.inputs.encoding.shapes import (
    Reshape,
    array_requirement,
    reshape_for,
    shape_remedy,
    with_given_size,
)
from mcdcli.inputs.source import Opening
from mcdcli.inputs.tables.columns import folded, listed
from mcdcli.settings import Settings
from mcdcli.types import STRING, Array, InputSpec, Shape, Shapes


class MisfitError(Exception):
    """A sound file that does not suit the model. The message is fit for a row's detail."""


@dataclass(frozen=True)
class ArrayInput:
    """The array that one of the model's inputs takes."""

    array: ArrayHeader
    reshape: Reshape

    def shaped(self, values: Array) -> Array:
        """Turn a block of the array as stored into (B, *the input's shape), with text in place of bytes."""
        return self.reshape.apply(decoded(values))


@dataclass(frozen=True)
class ArrayBinder:
    """Finds the array of each input: the one that --input names, the one of its name, or the only one that fits."""

    specs: tuple[InputSpec, ...]
    settings: Settings
    reserved: frozenset[str]  # folded names of arrays that are never taken for an input unasked

    @classmethod
    def of(cls, opening: Opening) -> Self:
        settings, names = opening.settings, [spec.name for spec in opening.specs]
        check_input_names(opening.specs, settings)
        for name, arrays in settings.input:
            if len(arrays) > 1 and settings.origin("input") == "flag":
                raise UsageError(
                    f"--input {shlex.quote(name)} takes one array; join {listed(arrays)} before saving them."
                )
        reserved = ("id", "label", settings.id_column or "", *settings.ignore_columns, *opening.not_features)
        specs = (
            opening.specs if len(names) > 1 else [with_given_size(spec, settings) for spec in opening.specs]
        )
        lean = replace(
            settings, policy=None, superseded=None, layers={"flag": settings.layers.get("flag", {})}
        )
        return cls(tuple(specs), lean, frozenset(map(_key, filter(None, (*reserved, *opening.kept_columns)))))

    def with_shapes(self, shapes: Shapes) -> Self:
        """Fix each input's shape for the run, also where the model would take others."""
        return replace(
            self, specs=tuple(replace(s, shape=each) for s, each in zip(self.specs, shapes, strict=True))
        )

    def bind(self, arrays: Sequence[ArrayHeader], stacked: bool) -> list[ArrayInput]:
        """Return the model's inputs in its order, or raise MisfitError. If `stacked`, the first axis counts items."""
        inputs = [self._input(self._array_for(spec, arrays, stacked), spec, stacked) for spec in self.specs]
        if stacked and len({each.array.shape[0] for each in inputs}) > 1:
            counts = ", ".join(f"{each.array.name} has {each.array.shape[0]:,}" for each in inputs)
            raise MisfitError(f"the arrays differ in their number of items: {counts}")
        return inputs

    def _array_for(self, spec: InputSpec, arrays: Sequence[ArrayHeader], stacked: bool) -> ArrayHeader:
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

    def _only_one(self, spec: InputSpec, arrays: Sequence[ArrayHeader], stacked: bool) -> ArrayHeader:
        if len(self.specs) > 1:
            raise MisfitError(
                f"no array feeds the model's input {spec.name}, since the file holds {described(arrays)}; "
                f"save an .npz with one of that name, or add --input {shlex.quote(f'{spec.name}=ARRAY')}"
            )
        free = [each for each in arrays if _key(each.name) not in self.reserved]
        fitting = [each for each in free if _suits(each, spec) and self._reshape(each, spec, stacked)]
        # Where none fits, the complaint is about the one that is surely meant.
        meant = fitting or [each for each in free if len(each.shape) > stacked] or free
        if len(meant) != 1:
            raise MisfitError(
                f"the file holds {described(arrays)}, and the model takes {array_requirement(spec)}; "
                f"say which array is meant with --input {shlex.quote(f'{spec.name}=ARRAY')}"
            )
        return meant[0]

    def _reshape(self, array: ArrayHeader, spec: InputSpec, stacked: bool) -> Reshape | None:
        return (
            reshape_for(array.shape[stacked:], spec, self.settings) if len(array.shape) >= stacked else None
        )

    def _input(self, array: ArrayHeader, spec: InputSpec, stacked: bool) -> ArrayInput:
        array.check()
        taker = f"the model's input {spec.name}" if len(self.specs) > 1 else "the model"
        if not _suits(array, spec):
            wanted = "text" if spec.dtype == STRING else "numbers"
            raise MisfitError(f"{array} holds {array.dtype.name} values, but {taker} takes {wanted}")
        if reshape := self._reshape(array, spec, stacked):
            return ArrayInput(array, reshape)
        shape: Shape = array.shape[stacked:]
        items = f", so each item is {spelled(shape)}" if stacked and len(array.shape) > 1 else ""
        advice = shape_remedy(shape, spec)
        if stacked and "--" not in advice:
            advice = shape_remedy(array.shape, spec)
        elif not stacked and self._reshape(array, spec, True):
            advice = "a file of many items must be named itself, apart from folders and from files of one"
        raise MisfitError(
            f"{array} is shaped {spelled(array.shape)}{items}, but {taker} takes {array_requirement(spec)}; {advice}"
        )


def array_called(name: str, arrays: Sequence[ArrayHeader]) -> ArrayHeader | None:
    """Find an array by its name, however that is spelt. An exact match wins, so that x and X stay apart."""
    alike = [each for each in arrays if each.name and _key(each.name) == _key(name)]
    return next((each for each in alike if each.name == name), alike[0] if len(alike) == 1 else None)


def described(arrays: Sequence[ArrayHeader]) -> str:
    """List the arrays' names and shapes, for a message."""
    return listed([f"{each.name or 'one array'} ({spelled(each.shape)})" for each in arrays], 12)


def _suits(array: ArrayHeader, spec: InputSpec) -> bool:
    return array.holds_texts if spec.dtype == STRING else array.holds_numbers


def _key(name: str) -> str:
    """Fold a name as exporters do, which turn its other marks into underscores."""
    return folded(re.sub(r"\W", "_", name))
