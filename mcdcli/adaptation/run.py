"""`adapt`: trains a new head on the labels, and writes the model only if it is shown to gain."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mcdcli.adaptation import words
from mcdcli.adaptation.examples import Examples, read_examples
from mcdcli.adaptation.files import check_outputs, settings_text, text_notes, write_files
from mcdcli.adaptation.frozen import Frozen, compile_frozen, open_frozen
from mcdcli.adaptation.gain import figures_from, judge
from mcdcli.adaptation.head import RATE, Head, Lesson
from mcdcli.adaptation.model_file import adapted_model
from mcdcli.adaptation.options import AdaptOptions
from mcdcli.adaptation.outputs import Outputs, outputs_for, own_decoder
from mcdcli.adaptation.randomness import fairly_drawn
from mcdcli.adaptation.split import Split, split_examples
from mcdcli.adaptation.training import train
from mcdcli.calibration.adapting import FEWEST
from mcdcli.calibration.independence import case_column_of, refuse_unnamed_cases
from mcdcli.calibration.policy_file import completed
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.kinds import open_source
from mcdcli.inputs.source import Input, Opening, Source
from mcdcli.labels.item_list import LabelledInputs
from mcdcli.labels.resolve import open_labels
from mcdcli.labels.source import Labels
from mcdcli.labels.values import check_folder_order, some_of
from mcdcli.models.adapted import FORMAT_VERSION, Adapted, read_adapted
from mcdcli.sampling.loaded_model import input_specs
from mcdcli.sampling.parts import take
from mcdcli.scoring.destinations import Named, files_read
from mcdcli.scoring.learnt import Learnt
from mcdcli.segmentation.truth.options import MaskOptions
from mcdcli.settings import Settings
from mcdcli.settings.commands import Invocation
from mcdcli.settings.declarations import FOLDERS
from mcdcli.tasks import Task
from mcdcli.types import Array, OnProgress


def adapt(
    model: Path,
    inputs: Sequence[Input],
    settings: Settings,
    options: AdaptOptions,
    output: Path,
    progress: OnProgress | None,
    invocation: Invocation,
    spared: Sequence[Named],
) -> dict[str, Any]:
    """Adapt a model, and return what `--json` prints. `spared` are further files that it must not replace."""
    if settings.ensemble:
        raise UsageError(
            "adapt takes one model, and the settings name an ensemble; adapt each member by itself."
        )
    check_outputs(output, [*options.read, *spared, *files_read(model, inputs, settings)])
    notes = read_adapted(model)
    earlier = Learnt([notes]) if notes else None
    labels, settings = _open_labels(options, inputs, settings, earlier)

    network = open_frozen(model, settings)
    specs = input_specs(network, settings)

    def open_inputs(given: Sequence[Input], reading: Settings, **wanted: Any) -> Source:
        return open_source(Opening(given, specs, reading, **wanted))

    opened = LabelledInputs(open_inputs, inputs, settings, labels)
    source = opened.source
    plan, graph = compile_frozen(network, source.shapes)
    decoder = own_decoder(network.description, plan, max(source.shapes, key=len), settings)
    if labels.masks:
        raise UsageError(
            f"--labels names masks, and this is a {decoder.task.name} task; name a table of labels."
        )
    frozen = Frozen(graph, plan, network.description, decoder, settings, notes)
    examples = read_examples(opened, frozen, labels, decoder.task, settings, progress)
    if examples.cases is None:
        refuse_unnamed_cases(inputs, settings, (*source.resolved.get("features", ()), *labels.columns))

    drawn = fairly_drawn(examples, inputs, decoder.task, settings)
    split = split_examples(examples, drawn, options.set_aside, earlier, settings.seed)
    _check_enough(examples, split)
    rows, computed = split.lesson, take(examples.readings.computed, split.lesson)
    columns = labels.columns or (labels.files[0].label_columns if labels.files else ())
    outputs = outputs_for(decoder.task, examples, rows, columns, settings)
    if outputs.is_new and outputs.renamed is None:  # these were about the old classes
        typed = {
            name: settings.layers["flag"].get(name, getattr(Settings, name))
            for name in ("cutoff", "refer_class")
        }
        settings = replace(settings, **typed)
    task, targets = outputs.task, outputs.targets[rows]
    if labels.given == FOLDERS and not outputs.is_new:
        check_folder_order(examples.texts, task, named=bool(settings.classes))

    has_prior = bool(frozen.prior) and not outputs.is_new
    prior = computed.prior.astype(np.float64) if has_prior else np.zeros_like(targets)
    lesson = Lesson(task, computed.stages, frozen.widths, prior, targets, outputs.side(rows))
    head, held_out = train(lesson, split.bundles.of_item % _folds(len(rows)), settings.seed)
    old = _old_answers(decoder.task, outputs, computed.answer, settings.cutoff)
    judged = judge(old, held_out, lesson, outputs.truth[rows], split, drawn[rows], settings.cutoff)

    found: dict[str, Any] = {"task": task.name, "classes": list(task.names), "new_classes": outputs.is_new}
    found |= {"learnt_from": len(rows), "referrals": int((~drawn[rows]).sum()), "set_aside": split.set_aside}
    found |= judged | {
        "files": [],
        "notes": [*source.remarks(), *words.notes(decoder.task, outputs, lesson, split, earlier)],
    }
    if found["gained"]:
        own = Adapted(
            FORMAT_VERSION,
            frozen.widths,
            **split.stored(earlier),
            has_cases=examples.cases is not None,
            case_column=labels.case,
            **text_notes(specs, settings),
        )
        rate = settings.dropout if settings.origin("dropout") == "flag" else None
        data = adapted_model(frozen, head, lesson, rate or RATE, own)
        noise = _noise(head, lesson, held_out)
        text = settings_text(
            completed(settings, source.resolved, labels.columns), decoder.task, outputs, noise, output
        )
        found["files"] = write_files(output, data, text)
        if settings.threshold:
            found["notes"].append(
                "The old model's threshold does not suit the new one, and is not kept; calibrate."
            )
        found["next"] = words.next_command(invocation, output, labels, split.set_aside)
    return found | {"verdict": words.verdict(found, has_rival=old is not None)}


def _open_labels(
    options: AdaptOptions, inputs: Sequence[Input], settings: Settings, earlier: Learnt | None
) -> tuple[Labels, Settings]:
    """Return the labels, and the settings to read the inputs with."""
    if options.labels is None:
        raise UsageError(
            "adapt needs --labels: a column, folders, a CSV of ids and labels, or reviewers' downloads."
        )
    as_for_evaluate = MaskOptions(options.labels, options.label_column, options.label_id_column)
    labels, settings = open_labels(as_for_evaluate, inputs, settings)
    if not (settings.has_cases or labels.case):
        known = earlier.case_column if earlier else None
        labels.case = known if known and labels.have(known) else case_column_of(labels, settings.superseded)
    has_had_cases = (earlier and earlier.has_cases) or (
        settings.superseded and settings.superseded.items_a_case
    )
    if has_had_cases and not (settings.has_cases or labels.case):
        raise UsageError(
            "The earlier model or policy went by cases, and nothing here names them. Give --case or --case-pattern; "
            "or --case-pattern '(.+)', if each item here is a case of its own."
        )
    return labels, settings


def _old_answers(own: Task, outputs: Outputs, answer: Array, cutoff: float) -> Array | None:
    """Return the given model's answers in the new task's terms, or None if it has none."""
    if outputs.renamed is not None:
        return np.asarray(outputs.renamed[figures_from(answer, own, cutoff).answers])
    return None if outputs.is_new else figures_from(answer, outputs.task, cutoff).answers


def _check_enough(examples: Examples, split: Split) -> None:
    if unusable := np.flatnonzero(~examples.usable).tolist():
        faults = examples.listed.faults
        causes = [
            f"{examples.ids[at]} ({faults.get(examples.rows[at], 'its output is no number')})"
            for at in unusable[:2]
        ]
        warn(f"{len(unusable):,} labelled items cannot be learnt from, such as {some_of(causes)}.")
    if len(split.bundles) < FEWEST:
        noun = "items" if examples.cases is None else "cases"
        remedy = ", or lower --set-aside" if split.set_aside else ""
        raise McdcliError(
            f"{len(split.bundles)} {noun} to learn from are too few; adapt needs {FEWEST}, and seldom gains from "
            f"fewer than a hundred. Label more{remedy}. Nothing was written."
        )
    if split.was_learnt[split.lesson].sum() > len(split.lesson) - FEWEST:
        raise McdcliError(
            f"The model has learnt from these labels already, and {FEWEST} new ones are needed to judge another "
            "head. Add labels, or adapt the original model. Nothing was written."
        )


def _folds(count: int) -> int:
    """With few items, more folds judge a head that is nearer to the final one."""
    return 10 if count < 500 else 5


def _noise(head: Head, lesson: Lesson, held_out: Array) -> tuple[float, ...]:
    """Return a regression's noise: the part of its held-out errors that the passes' spread does not show."""
    if lesson.task.predicts_classes:
        return ()
    errors = ((held_out - lesson.targets) ** 2).mean(axis=0)
    noise = np.maximum(errors - head.variance(lesson.stages), errors / 4 + 1e-30)
    return tuple(float(f"{each:.4g}") for each in np.sqrt(noise))
