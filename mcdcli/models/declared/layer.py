"""The settings' layer "model": what is taken from the declarations, and what stops the run."""

from collections.abc import Sequence
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.models.declared.comparing import conflicts
from mcdcli.models.declared.model_facts import ModelFacts
from mcdcli.models.declared.statement import (
    IGNORE,
    PICTURES,
    SCALING,
    Statement,
    about_outputs,
    as_flags,
    spelled,
    without,
)
from mcdcli.settings import Settings


def layer_of(
    found: Sequence[Statement], settings: Settings, facts: ModelFacts
) -> tuple[dict[str, Any], list[str]]:
    """Also a warning for each list of classes that is passed over."""
    warnings: list[str] = []
    return _picture_layer(found, settings) | _output_layer(found, settings, facts, warnings), warnings


def has_scaling(settings: Settings) -> bool:
    return bool(settings.pixels or settings.input_mean)


def is_given(name: str, settings: Settings) -> bool:
    return settings.origin(name) not in ("model", "default")


def is_anothers(statement: Statement, facts: ModelFacts) -> bool:
    return (
        statement.loose
        and not statement.obstacle
        and not facts.has_room_for(len(statement.values["classes"]))
    )


def _picture_layer(found: Sequence[Statement], settings: Settings) -> dict[str, Any]:
    """All that is declared of pictures, or nothing."""
    layer: dict[str, Any] = {}
    about_pictures = [each for each in found if each.topic == PICTURES]
    for each in about_pictures:
        obstacle = each.obstacle
        if differing := conflicts(each.values, layer):
            obstacle = (
                f"{spelled(differing[0], each.values[differing[0]])}, unlike {about_pictures[0].source}"
            )
        if obstacle and has_scaling(settings) and settings.declared != "use":
            return {}
        if obstacle:
            rest = f" Apart from that it declares: {as_flags(each.values)}." if as_flags(each.values) else ""
            raise UsageError(
                f"{each.opening} declares {obstacle}, which mcdcli cannot follow exactly.{rest} Say how to "
                "prepare the pictures with --pixels, --size and --resize"
                + (", and remove --declared use." if settings.declared else ".")
            )
        layer = {**each.values, **layer}
    if any(is_given(name, settings) for name in SCALING):  # one scaling, not parts of two
        if "pixels" in layer and not has_scaling(settings):
            raise UsageError(
                "--input-std replaces the declared scaling; add --pixels or --input-mean to complete it."
            )
        layer = without(layer, *SCALING)
    if is_given("resize", settings) and settings.resize != layer.get("resize"):
        layer = without(layer, "resize_to", "crop_rounding")
    if (
        layer.get("resize_to")
        and settings.size not in (None, layer["size"])
        and not is_given("resize_to", settings)
    ):
        raise UsageError(
            f"The model declares {spelled('size', layer['size'])}, cut from {layer['resize_to']} pixels. With another "
            f"--size, say from how many: add --resize {layer['resize']} --resize-to N."
        )
    return layer


def _output_layer(
    found: Sequence[Statement], settings: Settings, facts: ModelFacts, warnings: list[str]
) -> dict[str, Any]:
    layer: dict[str, Any] = {}
    for each in about_outputs(found):
        if each.obstacle and not each.loose and not (settings.classes and settings.task):
            raise UsageError(
                f"{each.opening} declares {each.obstacle}. Mend it; or give --classes and --task; or add {IGNORE}."
            )
        if each.obstacle or is_anothers(each, facts):
            count = (
                f"{len(each.values.get('classes', ())):,} names, though the model has {facts.columns} outputs"
            )
            words = f"{each.opening} is not used, since it declares {each.obstacle or count}. Give --classes."
            warnings += [] if settings.classes else [words]
        else:
            layer = {**each.values, **layer}
    has_own = facts.names not in ((), tuple(map(str, range(len(facts.names)))))
    if has_own and settings.declared != "use":  # the graph's names are surely its own
        layer.pop("classes", None)
    if "classes" in layer and not settings.classes and not facts.has_room_for(len(layer["classes"])):
        source = next(each for each in found if each.values.get("classes") == layer["classes"])
        raise UsageError(
            f"{source.opening} declares {len(layer['classes']):,} class names, but the model has "
            f"{facts.columns} outputs. Give the right ones with --classes, or add {IGNORE}."
        )
    return layer
