"""Which of a file's arrays each of the model's inputs takes."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from mcdcli.errors import UsageError
from mcdcli.inputs.arrays.reader import ArrayHeader, decoded
from mcdcli.inputs.encoding.binder import bind
from mcdcli.inputs.encoding.flags import check_input_names
from mcdcli.inputs.encoding.options import InputOptions
from mcdcli.inputs.encoding.pixels import spelled
from mcdcli.inputs.encoding.shapes import (
    Reshape,
    array_requirement,
    raw_picture_encoder,
    reshape_for,
    shape_remedy,
)
from mcdcli.inputs.source import Opening
from mcdcli.inputs.tables.columns import identifier, listed
from mcdcli.settings.columns import Lists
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
class ArraySelector:
    """Picks the array of each input, and checks that it fits."""

    specs: tuple[InputSpec, ...]
    options: InputOptions
    given: Lists  # by --input
    given_as_flag: bool
    reserved: frozenset[str]  # folded names of arrays that are never taken for an input unasked

    @classmethod
    def of(cls, opening: Opening) -> Self:
        settings, specs, options = opening.settings, tuple(opening.specs), InputOptions.of(opening.settings)
        check_input_names(specs, settings)
        given_as_flag = settings.origin("input") == "flag"
        for name, arrays in settings.input:
            if len(arrays) > 1 and given_as_flag:
                raise UsageError(
                    f"--input {shlex.quote(name)} takes one array; join {listed(arrays)} before saving them."
                )
        if len(specs) == 1 and options.size and (specs[0].shape is None or None in specs[0].shape):
            # --size and --channels fill in what the model leaves open.
            specs = (replace(specs[0], shape=raw_picture_encoder(specs[0], options, settings).item_shape),)
        reserved = ("id", "label", settings.id_column, *settings.ignore_columns, *opening.not_features)
        folded = frozenset(identifier(name) for name in (*reserved, *opening.kept_columns) if name)
        return cls(specs, options, settings.input, given_as_flag, folded)

    def with_shapes(self, shapes: Shapes) -> Self:
        """Fix each input's shape for the run, also where the model would take others."""
        return replace(
            self, specs=tuple(replace(s, shape=each) for s, each in zip(self.specs, shapes, strict=True))
        )

    def select(self, arrays: Sequence[ArrayHeader], stacked: bool) -> list[ArrayInput]:
        """Return the model's inputs in its order, or raise MisfitError. If `stacked`, the first axis counts items."""
        if len(self.specs) == 1 and not arrays[0].name:
            bound = [[arrays[0]]]
        else:
            bound, _ = bind(self.specs, self.given, _FileArrays(self, arrays, stacked))
        inputs = [self._input(array, spec, stacked) for (array,), spec in zip(bound, self.specs, strict=True)]
        if stacked and len({each.array.shape[0] for each in inputs}) > 1:
            counts = ", ".join(f"{each.array.name} has {each.array.shape[0]:,}" for each in inputs)
            raise MisfitError(f"the arrays differ in their number of items: {counts}")
        return inputs

    def reshape(self, array: ArrayHeader, spec: InputSpec, stacked: bool) -> Reshape | None:
        if len(array.shape) < stacked:
            return None
        return reshape_for(array.shape[stacked:], spec, self.options)

    def _input(self, array: ArrayHeader, spec: InputSpec, stacked: bool) -> ArrayInput:
        array.check()
        taker = f"the model's input {spec.name}" if len(self.specs) > 1 else "the model"
        if not _suits(array, spec):
            wanted = "text" if spec.dtype == STRING else "numbers"
            raise MisfitError(f"{array} holds {array.dtype.name} values, but {taker} takes {wanted}")
        if reshape := self.reshape(array, spec, stacked):
            return ArrayInput(array, reshape)
        shape: Shape = array.shape[stacked:]
        items = f", so each item is {spelled(shape)}" if stacked and len(array.shape) > 1 else ""
        advice = shape_remedy(shape, spec)
        if stacked and self.reshape(array, spec, False):
            advice = "its first axis must count the items, so give a single one as x[None]"
        elif stacked and "--" not in advice:
            advice = shape_remedy(array.shape, spec)
        elif not stacked and self.reshape(array, spec, True):
            advice = "a file of many items must be named itself, apart from folders and from files of one"
        raise MisfitError(
            f"{array} is shaped {spelled(array.shape)}{items}, but {taker} takes {array_requirement(spec)}; {advice}"
        )


@dataclass(frozen=True)
class _FileArrays:
    """A file's arrays as the binder's `Parts`. An input takes only one."""

    selector: ArraySelector
    arrays: Sequence[ArrayHeader]
    stacked: bool

    def given(self, names: Sequence[str]) -> list[ArrayHeader]:
        if len(names) != 1:  # several are the columns of the table that a policy was calibrated on
            return []
        if found := self.called(names[0]):
            return found
        held = f"the array {names[0]}, but the file holds {described(self.arrays)}"
        if self.selector.given_as_flag and self.arrays[0].name:
            raise MisfitError(f"--input names {held}")
        # Any other array might be the same data before some processing.
        raise MisfitError(f"the settings name {held}; save the right one under that name")

    def called(self, name: str) -> list[ArrayHeader]:
        found = array_called(name, self.arrays)
        return [found] if found else []

    def rest(self, spec: InputSpec, taken: set[ArrayHeader]) -> list[ArrayHeader]:
        """Return the only array that fits, unless the model has several inputs."""
        if taken:
            return []
        free = [each for each in self.arrays if identifier(each.name) not in self.selector.reserved]
        fitting = [
            each for each in free if _suits(each, spec) and self.selector.reshape(each, spec, self.stacked)
        ]
        # Where none fits, the complaint is about the one that is surely meant.
        meant = fitting or [each for each in free if len(each.shape) > self.stacked] or free
        return meant if len(meant) == 1 else []

    def nothing_for(self, unbound: Sequence[InputSpec]) -> MisfitError:
        spec, held = unbound[0], described(self.arrays)
        flag = f"--input {shlex.quote(f'{spec.name}=ARRAY')}"
        if len(self.selector.specs) > 1:
            return MisfitError(
                f"no array feeds the model's input {spec.name}, since the file holds {held}; "
                f"save an .npz with one of that name, or add {flag}"
            )
        return MisfitError(
            f"the file holds {held}, and the model takes {array_requirement(spec)}; "
            f"say which array is meant with {flag}"
        )


def array_called(name: str, arrays: Sequence[ArrayHeader]) -> ArrayHeader | None:
    """Find an array by its name, however that is spelt. An exact match wins, so that x and X stay apart."""
    alike = [each for each in arrays if each.name and identifier(each.name) == identifier(name)]
    return next((each for each in alike if each.name == name), alike[0] if len(alike) == 1 else None)


def described(arrays: Sequence[ArrayHeader]) -> str:
    """List the arrays' names and shapes, for a message."""
    return listed([f"{each.name or 'one array'} ({spelled(each.shape)})" for each in arrays], 12)


def _suits(array: ArrayHeader, spec: InputSpec) -> bool:
    return array.holds_texts if spec.dtype == STRING else array.holds_numbers
