"""Declarations become the settings' layer "model", or are only compared with what the run does.

A run that gives results without them must go on giving the same, so it only compares.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.kinds import IMAGES, TABLES
from mcdcli.inputs.source import Kind
from mcdcli.models.declared.comparing import conflicts
from mcdcli.models.declared.finding import statements_of
from mcdcli.models.declared.model_facts import ModelFacts, facts_of, facts_stored
from mcdcli.models.declared.statement import OUTPUTS, PICTURES, SCALING, Statement, as_flags, spelled, without
from mcdcli.records import Readout
from mcdcli.settings import Settings

_IGNORE = "--declared ignore"
_OF_REGRESSION = ("tau", "noise_std", "variance_head", "target_mean", "target_std")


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
    found = statements_of(model)
    members = [each for path in settings.ensemble for each in statements_of(path)]
    asked = settings.declared == "use"
    must_apply = asked and not begun and settings.origin("declared") == "flag"
    if must_apply and not found:
        raise UsageError(f"{model} declares nothing, in its metadata or beside it; remove --declared use.")
    if not found and not members:
        return Weighed(settings)
    inputs = kind()
    if not (inputs is IMAGES or asked or (inputs is None and model.is_dir())):
        found, members = _about_outputs(found), _about_outputs(members)
    if not found and not members:
        return Weighed(settings)
    policy, facts = settings.policy, begun
    if policy and policy.readout:
        facts = facts_stored(begun.specs if begun else (), Readout.of(policy.readout))
    facts = facts or facts_of(model, settings)
    if inputs is TABLES and not _rows_are_pictures(
        settings, facts
    ):  # a mean for each colour is not for features
        found, members = _about_outputs(found), _about_outputs(members)
        if must_apply and not found:
            raise UsageError(
                f"{model} declares only how to prepare pictures, and these rows are none; remove --declared use."
            )
    applied = not policy and (asked or not (begun or _works_without(settings, inputs, facts)))
    found = [
        each for each in _for_this_model(found, facts, settings) if applied or not _is_anothers(each, facts)
    ]
    warnings: list[str] = []
    if applied:
        layer = _picture_layer(found, settings) | _output_layer(found, settings, facts, warnings)
        settings = settings.with_layer("model", layer)
    remedy = _remedy(settings, applied, begun is not None)
    for each in found:
        if not (applied and ((each.topic == OUTPUTS and each.obstacle) or _is_anothers(each, facts))):
            warnings += _doubts(each, settings, facts, remedy, deliberate=applied and asked)
    if policy and warnings and settings.origin("declared") == "flag":
        raise UsageError(
            "--declared use would void the policy's guarantee; run mcdcli calibrate again with it."
        )
    for each in members:
        words = "All members get the same inputs and class names; check that they belong together"
        warnings += [] if each.loose else _doubts(each, settings, facts, words)
    return Weighed(settings, found, applied, list(dict.fromkeys(warnings)), facts)


def taken_note(settings: Settings) -> list[str]:
    """For the closing summary."""
    taken = any(settings.origin(name) == "model" for name in settings.layers.get("model", ()))
    return ["The model's declared settings were applied; `mcdcli inspect` lists them."] * taken


def _about_outputs(statements: Sequence[Statement]) -> list[Statement]:
    return [each for each in statements if each.topic == OUTPUTS]


def _rows_are_pictures(settings: Settings, facts: ModelFacts) -> bool:
    """They may be, where the model's inputs are not known."""
    shapes = [*(each.shape or () for each in facts.specs), *(shape for _, shape in settings.shape)]
    return not facts.specs or bool(settings.size) or any(len(each) > 1 for each in shapes)


def _works_without(settings: Settings, inputs: Kind | None, facts: ModelFacts) -> bool:
    if len(facts.specs) != 1 or settings.text_column:
        return False
    if inputs is IMAGES:
        return _has_scaling(settings) or facts.takes_levels
    return inputs in (TABLES, None)


def _has_scaling(settings: Settings) -> bool:
    return bool(settings.pixels or settings.input_mean)


def _is_given(name: str, settings: Settings) -> bool:
    return settings.origin(name) not in ("model", "default")


def _is_anothers(statement: Statement, facts: ModelFacts) -> bool:
    return (
        statement.loose
        and not statement.obstacle
        and not facts.has_room_for(len(statement.values["classes"]))
    )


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
        if obstacle and _has_scaling(settings) and settings.declared != "use":
            return {}
        if obstacle:
            rest = f" Apart from that it declares: {as_flags(each.values)}." if as_flags(each.values) else ""
            raise UsageError(
                f"{_opening(each)} declares {obstacle}, which mcdcli cannot follow exactly.{rest} Say how to "
                "prepare the pictures with --pixels, --size and --resize"
                + (", and remove --declared use." if settings.declared else ".")
            )
        layer = {**each.values, **layer}
    if any(_is_given(name, settings) for name in SCALING):  # one scaling, not parts of two
        if "pixels" in layer and not _has_scaling(settings):
            raise UsageError(
                "--input-std replaces the declared scaling; add --pixels or --input-mean to complete it."
            )
        layer = without(layer, *SCALING)
    if _is_given("resize", settings) and settings.resize != layer.get("resize"):
        layer = without(layer, "resize_to", "crop_rounding")
    if (
        layer.get("resize_to")
        and settings.size not in (None, layer["size"])
        and not _is_given("resize_to", settings)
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
    for each in _about_outputs(found):
        if each.obstacle and not each.loose and not (settings.classes and settings.task):
            raise UsageError(
                f"{_opening(each)} declares {each.obstacle}. Mend it; or give --classes and --task; or add {_IGNORE}."
            )
        if each.obstacle or _is_anothers(each, facts):
            count = (
                f"{len(each.values.get('classes', ())):,} names, though the model has {facts.columns} outputs"
            )
            words = (
                f"{_opening(each)} is not used, since it declares {each.obstacle or count}. Give --classes."
            )
            warnings += [] if settings.classes else [words]
        else:
            layer = {**each.values, **layer}
    has_own = facts.names not in ((), tuple(map(str, range(len(facts.names)))))
    if has_own and settings.declared != "use":  # the graph's names are surely its own
        layer.pop("classes", None)
    if "classes" in layer and not settings.classes and not facts.has_room_for(len(layer["classes"])):
        source = next(each for each in found if each.values.get("classes") == layer["classes"])
        raise UsageError(
            f"{_opening(source)} declares {len(layer['classes']):,} class names, but the model has "
            f"{facts.columns} outputs. Give the right ones with --classes, or add {_IGNORE}."
        )
    return layer


def differing_in(statement: Statement, settings: Settings, facts: ModelFacts) -> dict[str, Any]:
    """The run's own values, where they are not those of the statement."""
    run = vars(settings) | {"classes": settings.classes or facts.names, "task": settings.task or facts.task}
    if not run["task"] and any(getattr(settings, name) for name in _OF_REGRESSION):
        run["task"] = "regression"
    if not (_has_scaling(settings) or facts.takes_levels):  # the run will ask for one
        run = without(run, *SCALING)
    elif not settings.pixels:
        run["pixels"] = "raw" if facts.takes_levels else "unit"
    return {name: run[name] for name in conflicts(statement.values, run)}


def _doubts(
    statement: Statement, settings: Settings, facts: ModelFacts, remedy: str, deliberate: bool = False
) -> list[str]:
    """With `deliberate`, a flag that differs is no cause for one."""
    run = differing_in(statement, settings, facts)
    differing = [name for name in run if not (deliberate and _chosen(name, settings))]
    doubts = []
    if statement.obstacle:
        doubts.append(
            f"{_opening(statement)} declares {statement.obstacle}, which mcdcli cannot follow exactly, so it is not "
            f"applied. Check {'--pixels, --size and --resize' if statement.topic == PICTURES else '--classes'}; "
            f"{_IGNORE} silences this."
        )
    if differing:
        theirs, ours = (_words(differing, values) for values in (statement.values, run))
        doubts.append(f"{_opening(statement)} declares {theirs}, but this run has {ours}. {remedy}.")
    return doubts


def _chosen(name: str, settings: Settings) -> bool:
    return any(_is_given(each, settings) for each in (SCALING if name in SCALING else (name,)))


def _words(names: Sequence[str], values: Mapping[str, Any]) -> str:
    numbers = tuple(map(str, range(len(values.get("classes", ())))))
    shown = {name: () if name == "classes" and values[name] == numbers else values[name] for name in names}
    return ", ".join(spelled(name, each) for name, each in shown.items() if each or name not in SCALING)


def _opening(statement: Statement) -> str:
    return statement.source.replace("the metadata", "The metadata", 1)


def _remedy(settings: Settings, applied: bool, begun: bool) -> str:
    if settings.policy:
        return f"The policy keeps its reading; calibrate again to change it, or add {_IGNORE} to silence this"
    if applied:
        return "Remove the settings that differ, or confirm them with --declared use"
    if begun:
        return f"The output keeps its reading; change it with --rescore and --declared use, or add {_IGNORE}"
    return (
        f"Give those settings, or add --declared use for those that you did not give; {_IGNORE} silences this"
    )
