"""Turn a model's metadata into the settings' layer "model". A policy or a state keeps its own, and only compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.kinds import IMAGES
from mcdcli.inputs.source import Kind
from mcdcli.models.metadata.architectures import statements_of
from mcdcli.models.metadata.mismatches import (
    conflicts,
    has_scaling,
    is_given,
    mismatch,
    swaps_colours,
)
from mcdcli.models.metadata.model_facts import ModelFacts, facts_of, stored_facts
from mcdcli.models.metadata.sources import reduces_labels
from mcdcli.models.metadata.statement import (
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
from mcdcli.models.naming import numbered_names
from mcdcli.settings import Settings
from mcdcli.tasks import TASKS, stored_task
from mcdcli.tasks.regression import implies_regression


@dataclass(frozen=True)
class Resolved:
    settings: Settings
    statements: Sequence[Statement] = ()  # those that bear on the run
    warnings: Sequence[str] = ()
    facts: ModelFacts = field(default_factory=ModelFacts)
    is_refused: bool = False  # for `inspect`, which goes on where a run would stop

    def warned(self) -> Settings:
        """Give the warnings, and return the settings."""
        for words in self.warnings:
            warn(words)
        return self.settings


def resolve_metadata(
    model: Path, settings: Settings, kind: Callable[[], Kind | None], of_state: ModelFacts | None = None
) -> Resolved:
    """Apply what the model declares. `kind` gives that of the inputs, or None for arrays that are ready for it.

    With `of_state`, a state file has settled how items are read, and `settings` hold its layer.
    """
    if settings.declared == "ignore":
        return Resolved(settings)
    own = statements_of(model, settings)
    members = [each for path in settings.ensemble for each in statements_of(path, settings) if not each.loose]
    if not own and not members:
        return Resolved(settings)

    settings = replace(settings, reduced_labels=reduces_labels(model))
    inputs, facts = kind(), _facts(model, settings, of_state)
    if inputs is not IMAGES and not _takes_pictures(settings, facts, inputs):
        # A mean for each colour is not for features.
        own, members = about_outputs(own), about_outputs(members)
    own = _for_this_model(own, facts, settings)
    if inputs is None:  # nothing prepares such arrays, so nothing stands in the way
        own = [each for each in own if not (each.topic == PICTURES and each.obstacle)]

    warnings: list[str] = []
    if settings.policy:
        remedy = f"The policy keeps its reading; calibrate again to change it, or add {IGNORE}"
    elif of_state:
        remedy = f"The output keeps its reading; change it with --rescore, or add {IGNORE}"
    else:
        layer = _picture_layer(own, settings, facts) | _output_layer(own, settings, facts)
        warnings = _about_unused_lists(own, settings, facts)
        settings = settings.with_layer("model", layer)
        _check_members(members, settings, facts)
        remedy = "A more telling source gave those; say which are right with --classes"
    for each in (*own, *members):
        if not _is_for_another_model(each, facts) and (words := mismatch(each, settings, facts)):
            if of_state and not settings.policy and swaps_colours(each, settings):
                raise UsageError(
                    f"{words}, so red is read as blue. Add --rescore to score everything again, or {IGNORE} if "
                    "the declaration is wrong."
                )
            warnings.append(f"{words}. {remedy}.")
    return Resolved(settings, own, list(dict.fromkeys(warnings)), facts)


def metadata_note(settings: Settings) -> list[str]:
    """Give a line for the closing summary, if anything that was declared is in use."""
    if any(settings.origin(name) == "model" for name in settings.layers.get("model", ())):
        return ["The model's declared settings were applied; `mcdcli inspect` lists them."]
    return []


def _check_members(members: Sequence[Statement], settings: Settings, facts: ModelFacts) -> None:
    for each in members:
        if words := mismatch(each, settings, facts):
            raise UsageError(
                f"{words}. All members of an ensemble get the same inputs and class names. If they belong "
                "together, give the right settings as flags."
            )


def _facts(model: Path, settings: Settings, of_state: ModelFacts | None) -> ModelFacts:
    if settings.policy and settings.policy.readout:
        return stored_facts(of_state.specs if of_state else (), stored_task(settings.policy.readout))
    return of_state or facts_of(model, settings)


def _takes_pictures(settings: Settings, facts: ModelFacts, inputs: Kind | None) -> bool:
    """Tell whether rows or arrays are pictures. They may be, where the model's inputs are not known."""
    if settings.policy and not facts.specs:
        return bool(settings.pixels or settings.size)
    shapes = [*(each.shape or () for each in facts.specs), *(shape for _, shape in settings.shape)]
    if inputs is None and any(each.shape is None and not each.width for each in facts.specs):
        return True
    return not facts.specs or bool(settings.size) or any(len(each) > 1 for each in shapes)


def _for_this_model(found: Sequence[Statement], facts: ModelFacts, settings: Settings) -> list[Statement]:
    """Drop the values that the graph itself contradicts, and give their statements an obstacle."""
    checked = []
    for each in found:
        values, obstacle = dict(each.values), each.obstacle
        if "size" in values and not facts.takes_size(values["size"]):
            obstacle = f"{spelled('size', values['size'])}, though the model takes another size"
            values = without(values, "size", "resize_to")
        if facts.takes_levels and values.get("pixels", "raw") != "raw":
            obstacle = f"{spelled('pixels', values['pixels'])}, though the model takes whole numbers"
            values = without(values, *SCALING)
        # One name cannot stand for a binary model's two classes.
        task = TASKS.get(settings.task or values.get("task", ""))
        if len(values.get("classes", ())) == 1 and not (task and task.separate_outputs):
            del values["classes"]
        if values or obstacle:
            checked.append(replace(each, values=values, obstacle=obstacle))
    return checked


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


def _output_layer(found: Sequence[Statement], settings: Settings, facts: ModelFacts) -> dict[str, Any]:
    """Take the task and the class names, each from the first source that can be used."""
    layer: dict[str, Any] = {}
    for each in about_outputs(found):
        if each.obstacle and not each.loose and not (settings.classes and settings.task):
            raise UsageError(
                f"{each.opening} declares {each.obstacle}. Mend it; or give --classes and --task; or add {IGNORE}."
            )
        if _is_usable(each, facts):
            layer = {**each.values, **layer}
    if facts.names != numbered_names(len(facts.names)):  # the graph's names are surely its own
        layer.pop("classes", None)
    if implies_regression(settings):
        layer.pop("task", None)
    if "classes" in layer and not settings.classes:
        _check_classes(layer, found, facts)
    return layer


def _check_classes(layer: dict[str, Any], found: Sequence[Statement], facts: ModelFacts) -> None:
    """Refuse class lists that contradict each other, and names that do not fit the outputs."""
    lists = [each for each in found if each.loose and _is_usable(each, facts)]
    if lists and layer["classes"] == lists[0].values["classes"]:
        for each in lists[1:]:
            if conflicts(each.values, layer):
                raise UsageError(
                    f"{lists[0].source} and {each.source} list the classes differently. Name the right one with "
                    "--classes."
                )
    if not facts.has_room_for(len(layer["classes"])):
        source = next(each for each in found if each.values.get("classes") == layer["classes"])
        raise UsageError(
            f"{source.opening} declares {len(layer['classes']):,} class names, but the model has "
            f"{facts.columns} outputs. Give the right ones with --classes, or add {IGNORE}."
        )


def _about_unused_lists(found: Sequence[Statement], settings: Settings, facts: ModelFacts) -> list[str]:
    """Return a warning for each source of class names that is passed over."""
    warnings = []
    for each in about_outputs(found):
        if not settings.classes and not _is_usable(each, facts):
            count = len(each.values.get("classes", ()))
            cause = each.obstacle or f"{count:,} names, though the model has {facts.columns} outputs"
            warnings.append(f"{each.opening} is not used, since it declares {cause}. Give --classes.")
    return warnings


def _is_usable(statement: Statement, facts: ModelFacts) -> bool:
    return not statement.obstacle and not _is_for_another_model(statement, facts)


def _is_for_another_model(statement: Statement, facts: ModelFacts) -> bool:
    """Tell whether this is a list beside the model whose length does not fit the outputs."""
    return (
        statement.loose
        and not statement.obstacle
        and not facts.has_room_for(len(statement.values["classes"]))
    )
