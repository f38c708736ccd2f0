"""Declarations become the settings' layer "model", or are only compared with what the run does.

A run that gives results without them must go on giving the same, so it only compares.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.kinds import IMAGES, TABLES
from mcdcli.inputs.source import Kind
from mcdcli.models.declared.doubts import doubts_about
from mcdcli.models.declared.finding import statements_of
from mcdcli.models.declared.layer import has_scaling, is_anothers, layer_of
from mcdcli.models.declared.model_facts import ModelFacts, facts_of, facts_stored
from mcdcli.models.declared.statement import (
    IGNORE,
    OUTPUTS,
    SCALING,
    Statement,
    about_outputs,
    spelled,
    without,
)
from mcdcli.records import Readout
from mcdcli.settings import Settings


@dataclass(frozen=True)
class Weighed:
    settings: Settings
    statements: Sequence[Statement] = ()  # those that bear on the run
    applied: bool = False
    warnings: Sequence[str] = ()
    facts: ModelFacts = field(default_factory=ModelFacts)

    def heeded(self) -> Settings:
        for words in self.warnings:
            warn(words)
        return self.settings


def weigh(
    model: Path, settings: Settings, kind: Callable[[], Kind | None], begun: ModelFacts | None = None
) -> Weighed:
    """`kind` gives that of the inputs, or None for arrays that are ready for the model.

    With `begun`, a state file has settled the reading, and `settings` hold its layer.
    """
    if settings.declared == "ignore":
        return Weighed(settings)
    asked = settings.declared == "use"
    must_apply = asked and not begun and settings.origin("declared") == "flag"
    own = statements_of(model)
    members = [each for path in settings.ensemble for each in statements_of(path)]
    if must_apply and not own:
        raise UsageError(f"{model} declares nothing, in its metadata or beside it; remove --declared use.")
    if not own and not members:
        return Weighed(settings)

    # The facts may cost a load of the model, so what cannot bear on the run is dropped first.
    inputs = kind()
    if not (inputs is IMAGES or asked or (inputs is None and model.is_dir())):
        own, members = about_outputs(own), about_outputs(members)
    if not own and not members:
        return Weighed(settings)

    facts = _facts(model, settings, begun)
    if inputs is TABLES and not _rows_are_pictures(settings, facts):
        own, members = (
            about_outputs(own),
            about_outputs(members),
        )  # a mean for each colour is not for features
        if must_apply and not own:
            raise UsageError(
                f"{model} declares only how to prepare pictures, and these rows are none; remove --declared use."
            )

    own = _for_this_model(own, facts, settings)
    if not settings.policy and (asked or not (begun or _works_without(settings, inputs, facts))):
        weighed = _applied(own, settings, facts)
    else:
        weighed = _compared(own, settings, facts, begun is not None)
    warnings = [*weighed.warnings, *_of_members(members, weighed.settings, facts)]
    return replace(weighed, warnings=list(dict.fromkeys(warnings)))


def _applied(own: Sequence[Statement], settings: Settings, facts: ModelFacts) -> Weighed:
    layer, warnings = layer_of(own, settings, facts)
    settings = settings.with_layer("model", layer)
    remedy = "Remove the settings that differ, or confirm them with --declared use"
    for each in own:
        is_passed_over = (each.topic == OUTPUTS and each.obstacle) or is_anothers(each, facts)
        if not is_passed_over:
            warnings += doubts_about(each, settings, facts, remedy, deliberate=settings.declared == "use")
    return Weighed(settings, own, True, warnings, facts)


def _compared(own: Sequence[Statement], settings: Settings, facts: ModelFacts, begun: bool) -> Weighed:
    own = [each for each in own if not is_anothers(each, facts)]
    remedy = _remedy(settings, begun)
    warnings = [words for each in own for words in doubts_about(each, settings, facts, remedy)]
    if settings.policy and warnings and settings.origin("declared") == "flag":
        raise UsageError(
            "--declared use would void the policy's guarantee; run mcdcli calibrate again with it."
        )
    return Weighed(settings, own, False, warnings, facts)


def _of_members(members: Sequence[Statement], settings: Settings, facts: ModelFacts) -> list[str]:
    remedy = "All members get the same inputs and class names; check that they belong together"
    return [
        words for each in members if not each.loose for words in doubts_about(each, settings, facts, remedy)
    ]


def _facts(model: Path, settings: Settings, begun: ModelFacts | None) -> ModelFacts:
    if settings.policy and settings.policy.readout:
        return facts_stored(begun.specs if begun else (), Readout.of(settings.policy.readout))
    return begun or facts_of(model, settings)


def taken_note(settings: Settings) -> list[str]:
    """For the closing summary."""
    taken = any(settings.origin(name) == "model" for name in settings.layers.get("model", ()))
    return ["The model's declared settings were applied; `mcdcli inspect` lists them."] * taken


def _rows_are_pictures(settings: Settings, facts: ModelFacts) -> bool:
    """They may be, where the model's inputs are not known."""
    shapes = [*(each.shape or () for each in facts.specs), *(shape for _, shape in settings.shape)]
    return not facts.specs or bool(settings.size) or any(len(each) > 1 for each in shapes)


def _works_without(settings: Settings, inputs: Kind | None, facts: ModelFacts) -> bool:
    if len(facts.specs) != 1 or settings.text_column:
        return False
    if inputs is IMAGES:
        return has_scaling(settings) or facts.takes_levels
    return inputs in (TABLES, None)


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


def _remedy(settings: Settings, begun: bool) -> str:
    if settings.policy:
        return f"The policy keeps its reading; calibrate again to change it, or add {IGNORE} to silence this"
    if begun:
        return f"The output keeps its reading; change it with --rescore and --declared use, or add {IGNORE}"
    return (
        f"Give those settings, or add --declared use for those that you did not give; {IGNORE} silences this"
    )
