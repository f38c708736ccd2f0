"""Declarations become the settings' layer "model". A policy or a state keeps its own reading, and only compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.kinds import IMAGES
from mcdcli.inputs.source import Kind
from mcdcli.models.declared.comparing import mismatch, swaps_colours
from mcdcli.models.declared.finding import statements_of
from mcdcli.models.declared.layer import is_anothers, layer_of
from mcdcli.models.declared.model_facts import ModelFacts, facts_of, facts_stored
from mcdcli.models.declared.statement import (
    IGNORE,
    PICTURES,
    SCALING,
    Statement,
    about_outputs,
    spelled,
    without,
)
from mcdcli.settings import Settings
from mcdcli.tasks import stored_task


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


def resolve_declared(
    model: Path, settings: Settings, kind: Callable[[], Kind | None], begun: ModelFacts | None = None
) -> Resolved:
    """Apply what the model declares. `kind` gives that of the inputs, or None for arrays that are ready for it.

    With `begun`, a state file has settled the reading, and `settings` hold its layer.
    """
    if settings.declared == "ignore":
        return Resolved(settings)
    own = statements_of(model)
    members = [each for path in settings.ensemble for each in statements_of(path) if not each.loose]
    if not own and not members:
        return Resolved(settings)

    inputs, facts = kind(), _facts(model, settings, begun)
    if inputs is not IMAGES and not _takes_pictures(settings, facts, inputs):
        own, members = (
            about_outputs(own),
            about_outputs(members),
        )  # a mean for each colour is not for features
    own = _for_this_model(own, facts, settings)
    if inputs is None:  # nothing prepares such arrays, so nothing stands in the way
        own = [each for each in own if not (each.topic == PICTURES and each.obstacle)]

    warnings: list[str] = []
    if settings.policy:
        remedy = f"The policy keeps its reading; calibrate again to change it, or add {IGNORE}"
    elif begun:
        remedy = f"The output keeps its reading; change it with --rescore, or add {IGNORE}"
    else:
        layer, warnings = layer_of(own, settings, facts)
        settings = settings.with_layer("model", layer)
        _check_members(members, settings, facts)
        remedy = "A more telling source gave those; say which are right with --classes"
    for each in (*own, *members):
        if not is_anothers(each, facts) and (words := mismatch(each, settings, facts)):
            if begun and not settings.policy and swaps_colours(each, settings):
                raise UsageError(
                    f"{words}, so red is read as blue. Add --rescore to score everything again, or {IGNORE} if "
                    "the declaration is wrong."
                )
            warnings.append(f"{words}. {remedy}.")
    return Resolved(settings, own, list(dict.fromkeys(warnings)), facts)


def taken_note(settings: Settings) -> list[str]:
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


def _facts(model: Path, settings: Settings, begun: ModelFacts | None) -> ModelFacts:
    if settings.policy and settings.policy.readout:
        return facts_stored(begun.specs if begun else (), stored_task(settings.policy.readout))
    return begun or facts_of(model, settings)


def _takes_pictures(settings: Settings, facts: ModelFacts, inputs: Kind | None) -> bool:
    """Tell whether rows or arrays are pictures. They may be, where the model's inputs are not known."""
    if settings.policy and not facts.specs:
        return bool(settings.pixels or settings.size)
    shapes = [*(each.shape or () for each in facts.specs), *(shape for _, shape in settings.shape)]
    if inputs is None and any(each.shape is None and not each.width for each in facts.specs):
        return True
    return not facts.specs or bool(settings.size) or any(len(each) > 1 for each in shapes)


def _for_this_model(found: Sequence[Statement], facts: ModelFacts, settings: Settings) -> list[Statement]:
    """With an obstacle where the graph itself says otherwise."""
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
        if len(values.get("classes", ())) == 1 and (settings.task or values.get("task")) not in (
            "regression",
            "multilabel",
        ):
            del values["classes"]
        if values or obstacle:
            checked.append(replace(each, values=values, obstacle=obstacle))
    return checked
