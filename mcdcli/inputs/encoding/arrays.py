"""From blocks of stored arrays to a tensor for each of the model's inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mcdcli.arrow import text_array
from mcdcli.errors import UsageError
from mcdcli.inputs.encoding.batch import EncodedBatch
from mcdcli.inputs.encoding.codes import first_flags, ignored_value, ignored_values
from mcdcli.inputs.encoding.numbers import NumberEncoder, encoder_for_arrays
from mcdcli.inputs.encoding.options import InputOptions
from mcdcli.inputs.encoding.pixels import spelled
from mcdcli.inputs.encoding.shapes import may_be_picture
from mcdcli.inputs.findings import UNKNOWN_WORDS, Findings, merged_findings, partly_seen
from mcdcli.inputs.images.measures import with_levels
from mcdcli.inputs.source import Opening
from mcdcli.inputs.tables.scaler import read_scaler
from mcdcli.inputs.text.words import unknown_to_graph
from mcdcli.settings import Settings
from mcdcli.types import STRING, Array, Fault, InputSpec, Items, Shape, Shapes

UNSCALED = (
    "holds whole levels of up to 255, as an 8-bit picture does; say how the model's pictures were scaled "
    "with --pixels unit, imagenet or signed, or take the values as they are with --pixels raw"
)
_MOST_RANGES = 1000  # values of an item, each of which gets a range in a policy


@dataclass(frozen=True)
class ArrayEncoder:
    """Encodes blocks of stored values, with what the input checks look at."""

    specs: tuple[InputSpec, ...]
    shapes: Shapes
    encoders: dict[str, NumberEncoder]  # by input; none for strings
    missing: str
    features: tuple[str, ...]  # a name for each value, where the range check applies
    resolved: dict[str, Any]  # see `Source.resolved`
    greys: bool
    of_pictures: bool  # the policy was calibrated on pictures

    def encode(self, blocks: Sequence[Array], names: Sequence[str]) -> EncodedBatch:
        """Encode (N, *item shape) for each input. `names` are the arrays', and open the words of a problem."""
        batch = EncodedBatch()
        for spec, values, name in zip(self.specs, blocks, names, strict=True):
            if spec.dtype == STRING:
                x, problems, notes = _encode_strings(spec, values, self.missing)
            else:
                x, problems, notes = encode_numbers(self.encoders[spec.name], values)
            batch.tensors[spec.name] = x
            for row, problem in problems.items():
                batch.refuse(row, f"{name} {problem}")
            batch.notes |= notes
            batch.findings = merged_findings([batch.findings, findings_in(spec, x, self.missing)])
        if self.features:
            batch.cells = blocks[0].reshape(len(blocks[0]), len(self.features)).astype(float)
        return batch

    def items(self, ids: pa.Array, batch: EncodedBatch, blocks: Sequence[Array]) -> Items:
        """Return the items of an encoded batch. Each of its problems becomes a fault."""
        faults = {
            row: Fault("invalid", problem, content=b"".join(each[row].tobytes() for each in blocks))
            for row, problem in sorted(batch.problems.items())
        }
        items = batch.items(ids, [spec.name for spec in self.specs], faults)
        if self.features:
            return items
        for spec, values in zip(self.specs, blocks, strict=True):
            if (encoder := self.encoders.get(spec.name)) and encoder.picture:
                pictures = encoder.as_pictures(values[items.read] if faults else values)
                return self._with_pictures(items, encoder, pictures)
        return items

    def no_items(self) -> Items:
        """Return no items, but tensors of the right shapes and types."""
        types = [self.encoders[spec.name].dtype if spec.dtype != STRING else STRING for spec in self.specs]
        blocks = [np.zeros((0, *shape), dtype) for shape, dtype in zip(self.shapes, types, strict=True)]
        return self.items(text_array([]), self.encode(blocks, [""] * len(blocks)), blocks)

    def _with_pictures(self, items: Items, encoder: NumberEncoder, values: Array) -> Items:
        """Add what the check of quality looks at, for levels. Grey bytes may well be a mask instead."""
        always = encoder.levels or encoder.dtype == "uint8" or (self.of_pictures and values.dtype == np.uint8)
        if not (always or (values.dtype == np.uint8 and values.shape[-1] == 3)):
            return replace(items, extremes=np.tile([0, 255], (len(values), 1)))
        return with_levels(items, values.astype(np.uint8), self.greys and always)


def encode_numbers(encoder: NumberEncoder, values: Array) -> tuple[Array, dict[int, str], dict[int, str]]:
    """Return the tensor; and by item, what is wrong and what to note."""
    gaps, notes, problems = None, {}, {}
    if encoder.missing != "refer" and not encoder.levels:
        gaps = np.isnan(values)
        for row, at in first_flags(gaps).items():
            more = gaps[row].sum() - 1
            notes[row] = f"missing: NaN{_index(at, values)}" + (f", and {more:,} more" if more else "")
    x, invalid = encoder.encode(values, gaps)
    for row, (at, words) in invalid.items():
        value = values[row].flat[at]
        problems[row] = f"has {value:g}{_index(at, values)}".replace("nan", "NaN")
        if math.isfinite(value) or words != encoder.requirement:
            problems[row] += f", which {words}"
    unscaled = np.flatnonzero(encoder.look_unscaled(values)).tolist()
    return x, problems | dict.fromkeys(unscaled, UNSCALED), notes


def _encode_strings(
    spec: InputSpec, values: Array, missing: str
) -> tuple[Array, dict[int, str], dict[int, str]]:
    """Return the same as `encode_numbers`, for texts."""
    x = values.astype(STRING)
    empty = {
        row: f"has an empty text{_index(at, x)}" for row, at in first_flags(np.strings.strip(x) == "").items()
    }
    unknown = _unknown_words(spec, x)
    return (x, {}, unknown | empty) if missing == "nan" else (x, empty, unknown)


def findings_in(spec: InputSpec, x: Array, missing: str) -> Findings:
    """Find the items of a tensor that hold a value, or mostly words, which the model would ignore."""
    if spec.dtype == STRING:
        return dict.fromkeys(_unknown_words(spec, x), partly_seen(UNKNOWN_WORDS))
    return {
        row: ignored_value(spec.name + _index(at, x), x[row].flat[at])
        for row, at in ignored_values(spec, x, missing).items()
    }


def _unknown_words(spec: InputSpec, x: Array) -> dict[int, str]:
    found: dict[int, str] = {}
    if spec.lexicons:
        for place, texts in enumerate(x.reshape(len(x), math.prod(x.shape[1:])).T):
            found |= unknown_to_graph(texts.tolist(), spec, place)
    return found


def _index(place: int, values: Array) -> str:
    """Spell a flat place in an item of (B, ...) as " at [2, 0]"; nothing if an item is one value."""
    shape = values.shape[1:]
    return f" at [{', '.join(map(str, np.unravel_index(place, shape)))}]" if math.prod(shape) > 1 else ""


def make_array_encoder(opening: Opening, shapes: Shapes) -> ArrayEncoder:
    """Make the encoder of a run's arrays, whose items have these shapes."""
    settings, inputs = opening.settings, list(zip(opening.specs, shapes, strict=True))
    scaler = read_scaler(settings.scaler) if settings.scaler else None
    scaling = {"input_mean": scaler.mean, "input_std": scaler.scale} if scaler else {}
    scaled = _scaled_input(inputs, settings)
    options = InputOptions.of(settings)
    unscaled = InputOptions(pixels=options.pixels and "raw", layout=options.layout)
    if scaler and len(scaler.mean) != math.prod(shapes[scaled]):
        raise UsageError(
            f"--scaler names {len(scaler.mean):,} features, but an item is shaped {spelled(shapes[scaled])}; "
            "give it one row for each value."
        )
    encoders = {
        spec.name: encoder_for_arrays(spec, shape, options, tuple(scaling.values()), settings)
        if at == scaled
        else encoder_for_arrays(spec, shape, unscaled, (), settings)
        for at, (spec, shape) in enumerate(inputs)
        if spec.dtype != STRING
    }
    features: tuple[str, ...] = ()
    if len(inputs) == len(encoders) == 1:
        features = _value_names(
            encoders[opening.specs[0].name], scaler.features if scaler else settings.features
        )
    resolved = scaling | ({"features": features} if features else {})
    of_pictures = settings.policy is not None and "quality" in settings.policy.checks
    return ArrayEncoder(
        tuple(opening.specs),
        shapes,
        encoders,
        settings.missing,
        features,
        resolved,
        opening.greys,
        of_pictures,
    )


def _scaled_input(inputs: list[tuple[InputSpec, Shape]], settings: Settings) -> int:
    """Return the place of the input that the scaling settings are about."""
    for_pictures = settings.pixels not in (None, "raw") or settings.bgr
    if len(inputs) == 1 or not (for_pictures or settings.scaler or settings.input_mean or settings.input_std):
        return 0
    floats = [at for at, (spec, _) in enumerate(inputs) if "float" in spec.dtype]
    pictures = [at for at in floats if len(inputs[at][1]) > 2 and may_be_picture(inputs[at][1])]
    found = pictures if for_pictures else floats
    if len(found) != 1:
        raise UsageError(
            "The model has several inputs, and the scaling settings do not say which of these arrays they are "
            "for. Remove --pixels, --scaler, --input-mean and --input-std, and scale the arrays before saving."
        )
    return found[0]


def _value_names(encoder: NumberEncoder, given: tuple[str, ...]) -> tuple[str, ...]:
    """Name each value of an item for the range check; none of a picture, or of a very large item."""
    count = math.prod(encoder.item_shape)
    if len(given) == count:
        return given
    if encoder.picture or count > _MOST_RANGES:
        return ()
    indices = np.ndindex(encoder.item_shape)
    return tuple(encoder.spec.name + "".join(f"[{at}]" for at in index) for index in indices)


def order_remarks(settings: Settings) -> list[str]:
    """Say that names were matched to values by their order alone, if any were given."""
    if not (settings.scaler or settings.features):
        return []
    flag = "--scaler" if settings.scaler else "--features"
    return [f"Arrays have no column names, so their values are taken to be in the order of {flag}."]
