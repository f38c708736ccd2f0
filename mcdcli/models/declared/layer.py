"""The settings' layer "model": what is taken from the declarations, and what stops the run."""

from collections.abc import Sequence
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.models.declared.comparing import conflicts, has_scaling, is_given, is_regression
from mcdcli.models.declared.model_facts import ModelFacts
from mcdcli.models.declared.statement import (
    IGNORE,
    PICTURES,
    PRESETS,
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
    return _picture_layer(found, settings, facts) | _output_layer(found, settings, facts, warnings), warnings


def is_anothers(statement: Statement, facts: ModelFacts) -> bool:
    return (
        statement.loose
        and not statement.obstacle
        and not facts.has_room_for(len(statement.values["classes"]))
    )


def _picture_layer(found: Sequence[Statement], settings: Settings, facts: ModelFacts) -> dict[str, Any]:
    """Take all that is declared of pictures. What cannot be followed, the user must replace."""
    layer: dict[str, Any] = {}
    about_pictures = [each for each in found if each.topic == PICTURES]
    for each in about_pictures:
        if each.obstacle and not (
            (has_scaling(settings) or facts.takes_levels) and is_given("resize", settings)
        ):
            rest = f" Apart from that it declares: {as_flags(each.values)}." if as_flags(each.values) else ""
            raise UsageError(
                f"{each.opening} declares {each.obstacle}, which mcdcli cannot follow exactly.{rest} Say how to "
                "prepare the pictures with both --pixels and --resize, and --size if the model needs it."
            )
        for name in conflicts(each.values, layer):
            if not (has_scaling(settings) if name in SCALING else is_given(name, settings)):
                raise UsageError(
                    f"{each.opening} declares {spelled(name, each.values[name])}, unlike {about_pictures[0].source}. "
                    f"Give the right setting as a flag, remove the file that is wrong, or add {IGNORE}."
                )
        layer = {**each.values, **layer}
    layer = without(layer, *SCALING) | _scaling_under(layer, settings)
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


def _scaling_under(declared: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Give the part of the declared scaling that still holds beneath the user's own."""
    if "pixels" not in declared or settings.scaler or (settings.input_mean and settings.input_std):
        return {}
    scaling = {name: declared[name] for name in SCALING}
    if settings.pixels not in (None, declared["pixels"]):
        return {}  # the declared mean and std are on another scale
    if declared["pixels"] in PRESETS and (settings.input_mean or settings.input_std):
        is_reversed = declared["pixels"] == "imagenet" and (settings.bgr or declared.get("bgr"))
        mean, std = (each[::-1] if is_reversed else each for each in PRESETS[declared["pixels"]])
        return {"pixels": "unit", "input_mean": mean, "input_std": std}
    return scaling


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
    if has_own:  # the graph's names are surely its own
        layer.pop("classes", None)
    if is_regression(settings):
        layer.pop("task", None)
    lists = [each for each in found if each.loose and not each.obstacle and not is_anothers(each, facts)]
    if lists and not settings.classes and layer.get("classes") == lists[0].values["classes"]:
        for each in lists[1:]:
            if conflicts(each.values, layer):
                raise UsageError(
                    f"{lists[0].source} and {each.source} list the classes differently. Name the right one with "
                    "--classes."
                )
    if "classes" in layer and not settings.classes and not facts.has_room_for(len(layer["classes"])):
        source = next(each for each in found if each.values.get("classes") == layer["classes"])
        raise UsageError(
            f"{source.opening} declares {len(layer['classes']):,} class names, but the model has "
            f"{facts.columns} outputs. Give the right ones with --classes, or add {IGNORE}."
        )
    return layer
