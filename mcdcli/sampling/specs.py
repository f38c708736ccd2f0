"""A model's inputs, with what the settings add to what its file says."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from mcdcli.errors import UsageError
from mcdcli.inputs.encoders.pixels import spelled
from mcdcli.inputs.text.roles import LENGTH, token_roles
from mcdcli.models.network import Network
from mcdcli.models.survey import ShapeRefusedError
from mcdcli.records import ANY_LENGTH, InputSpec, Shape
from mcdcli.settings import Settings


def input_specs(network: Network, settings: Settings) -> tuple[InputSpec, ...]:
    """A trace's example input gives the default sizes, but does not rule out others."""
    specs, traced = network.description.inputs, network.description.format == "torchscript"
    roles = token_roles(specs) if settings.text_column else {}
    sequences = [name for name, role in roles.items() if role != LENGTH]
    if traced and settings.size:
        specs = tuple(_of_any_size(spec, settings) for spec in specs)
    if traced and sequences and not settings.shape and _takes_any_length(network, sequences):
        specs = tuple(replace(spec, shape=(None,)) if spec.name in sequences else spec for spec in specs)
    shapes: dict[str, Shape] = {}
    for name, shape in settings.shape:
        names = [name] if name and name not in sequences else sequences or [_only_open(specs)]
        shapes |= dict.fromkeys(names, shape)
    for name in shapes.keys() - {spec.name for spec in specs}:
        raise UsageError(f"--shape names {name}, but the model's inputs are {_names(specs)}.")
    if sequences and len(shapes.get(sequences[0], (1,))) != 1:
        raise UsageError("For a text, --shape is one number: the tokens that the model takes, such as 128.")
    return tuple(_shaped(spec, shapes[spec.name], traced) if spec.name in shapes else spec for spec in specs)


def with_members_gaps(specs: Sequence[InputSpec], others: Sequence[Network]) -> tuple[InputSpec, ...]:
    """A gap is filled only if every member of an ensemble fills it."""

    def all_fill(at: int, spec: InputSpec) -> bool:
        theirs = (each.description.inputs[at] for each in others)
        return all(each.imputes and each.imputed in ((), spec.imputed) for each in theirs)

    return tuple(
        spec if all_fill(at, spec) else replace(spec, imputes=False, imputed=())
        for at, spec in enumerate(specs)
    )


def _of_any_size(spec: InputSpec, settings: Settings) -> InputSpec:
    if (shape := spec.shape) is None or len(shape) != 3:
        return spec
    channels_last = (settings.layout == "nhwc" and not spec.channels_first) or (shape[2] or 5) <= 4 < (
        shape[0] or 0
    )
    return replace(spec, shape=(None, None, shape[2]) if channels_last else (shape[0], None, None))


def _takes_any_length(network: Network, sequences: Sequence[str]) -> bool:
    specs = network.description.inputs
    if not all(spec.shape is not None and all(spec.shape) for spec in specs):
        return False  # scripted, and so free already
    with suppress(ShapeRefusedError):
        network.compile(
            tuple(ANY_LENGTH if s.name in sequences else tuple(n or 0 for n in s.shape or ()) for s in specs)
        )
        return True
    return False


def _only_open(specs: Sequence[InputSpec]) -> str:
    open_ones = [spec for spec in specs if len(specs) == 1 or spec.shape is None or None in spec.shape]
    if len(open_ones) != 1:
        raise UsageError(f"The model's inputs are {_names(specs)}; say which is meant with --shape NAME=AxB.")
    return open_ones[0].name


def _shaped(spec: InputSpec, shape: Shape, traced: bool) -> InputSpec:
    own = spec.shape
    if (
        own is not None
        and not traced
        and (len(own) != len(shape) or any(a not in (None, b) for a, b in zip(own, shape, strict=True)))
    ):
        raise UsageError(
            f"--shape is {spelled(shape)}, but the model's input {spec.name} takes {spelled(own)}; make them agree."
        )
    return replace(spec, shape=shape, width=None)


def _names(specs: Sequence[InputSpec]) -> str:
    return ", ".join(spec.name for spec in specs)
