"""Run a model once, on items of the shapes that it states or that suit it."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from mcdcli.errors import McdcliError
from mcdcli.inputs.encoding.pixels import make_image_encoder
from mcdcli.inputs.tables.columns import is_glob
from mcdcli.inputs.text.roles import LENGTH, token_roles
from mcdcli.models.description import Description, Plan, is_window
from mcdcli.models.network import Network
from mcdcli.models.probing import ShapeRefusedError
from mcdcli.settings import Settings
from mcdcli.types import ANY_LENGTH, STRING, InputSpec, Shape

_USUAL_SIZES = (224, 28, 32, 64, 96, 128, 256, 299, 384, 512)
_WIDEST_GUESS, _MOST_TRIALS = 24, 300


@dataclass(frozen=True)
class Trial:
    assumed: bool  # neither the model nor the settings gave the sizes
    plan: Plan
    engine: str


def picture_among(
    description: Description, specs: Sequence[InputSpec], settings: Settings
) -> InputSpec | None:
    """Return the input that takes a picture, if one seems to."""
    by_shape = next((s for s in specs if s.shape and len(s.shape) == 3 and not is_window(s.shape)), None)
    if len(specs) > 1:
        return by_shape
    spec = specs[0]
    if spec.dtype == STRING or settings.text_column or settings.input or settings.categories:
        return None
    if settings.pixels or settings.size:
        return spec
    if spec.shape is not None:
        return by_shape
    first = [layer.kind for layer in description.layers[:1]]
    has_rows = spec.width or first == ["recurrent"] or spec.dtype == "int64" or description.looks_up
    return None if has_rows else spec


def try_shapes(network: Network, specs: Sequence[InputSpec], settings: Settings) -> Trial | None:
    """Compile the model for the likeliest shapes that it accepts. None if it accepts no guess."""
    options = [_shapes_to_try(network.description, spec, specs, settings) for spec in specs]
    assumed = any(guessed for _, guessed in options)
    ranks = itertools.islice(itertools.product(*(range(len(each)) for each, _ in options)), 100_000)
    for rank in sorted(ranks, key=sum)[:_MOST_TRIALS]:
        try:
            plan, program = network.compile(
                tuple(each[at] for (each, _), at in zip(options, rank, strict=True))
            )
        except ShapeRefusedError:
            if not assumed:
                raise
        else:
            return Trial(assumed, plan, program.engine)
    return None


def _shapes_to_try(
    description: Description, spec: InputSpec, specs: Sequence[InputSpec], settings: Settings
) -> tuple[list[Shape], bool]:
    """Return shapes of one item, and whether they are guesses."""
    if spec.shape is not None and all(spec.shape):
        return [tuple(size or 0 for size in spec.shape)], False
    if settings.text_column and (role := token_roles(specs).get(spec.name)):
        return [() if role == LENGTH else ANY_LENGTH], False
    if spec is picture_among(description, specs, settings):
        return _picture_shapes(spec, settings)
    if spec.shape is not None:
        return [tuple(size or (1 if spec.dtype == STRING else 8) for size in spec.shape)], True
    named = dict(settings.input).get(spec.name, ())
    if named and not any(map(is_glob, named)):
        return [(len(named),)], False
    width = spec.width or next((layer.fan_in for layer in description.layers), 1)
    shapes: list[Shape] = [(width,), (8, width)] if spec.width or len(specs) == 1 else []
    if not spec.width:
        shapes += [(count + 1,) for count in range(_WIDEST_GUESS)]
    return shapes, True


def _picture_shapes(spec: InputSpec, settings: Settings) -> tuple[list[Shape], bool]:
    # Scaling does not alter the shape, and is not needed yet.
    settings = replace(settings, pixels="raw", input_mean=(), input_std=(), scaler=None)
    if settings.size:
        return [make_image_encoder(spec, settings).item_shape], False
    shapes = []
    for side in _USUAL_SIZES:
        with suppress(McdcliError):
            shapes.append(make_image_encoder(spec, replace(settings, size=(side, side))).item_shape)
    free = [tuple(size or side for size in spec.shape) for side in _USUAL_SIZES] if spec.shape else []
    return shapes or free, True
