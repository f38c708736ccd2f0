"""What `adapt` found, in words, and the command to go on with."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mcdcli.adaptation.files import DIALECT
from mcdcli.adaptation.head import Lesson
from mcdcli.adaptation.outputs import Outputs
from mcdcli.adaptation.split import Split
from mcdcli.labels.source import Labels
from mcdcli.labels.values import some_of
from mcdcli.scoring.learnt import Learnt
from mcdcli.settings import DECLARATIONS
from mcdcli.settings.commands import Invocation
from mcdcli.tasks import TASKS, Task

_FEW_LABELS = 5  # of one class


def verdict(found: Mapping[str, Any], has_rival: bool) -> str:
    """Return two sentences: both errors, and whether their difference is a gain."""
    of_classes = TASKS[found["task"]].predicts_classes
    before, after, (low, high) = found["error_before"], found["error_after"], found["gain_interval"]
    old = "the old model"
    if not has_rival:
        old = "always giving the commonest answer" if of_classes else "always giving the mean"
    items = f"{found['judged_on']:,} {'referred items' if found['referrals'] == found['learnt_from'] else 'items'}"
    if of_classes:
        errors = f"gets {after:.1%} wrong, against {before:.1%} for {old}"
        gain = f"{100 * (before - after):.1f} points (95% interval {100 * low:.1f} to {100 * high:.1f})"
    else:
        errors = f"has a root mean square error of {after:.4g}, against {before:.4g} for {old}"
        gain = f"{before - after:.3g} (95% interval {low:.3g} to {high:.3g})"
    if "positives" in found and has_rival:
        misses = f"{found['misses_after']:,} of the {found['positives']:,} positives"
        errors += f", and misses {misses}, against {found['misses_before']:,}"
    first = f"On {items}, each judged by a head that had not learnt from it, the new head {errors}."
    if found["gained"]:
        return f"{first} That is a gain of {gain}."
    if low <= 0:
        remedy = "; more labels might show one" if before > after else ""
        return f"{first} The difference, {gain}, shows no gain, so nothing was written{remedy}."
    return f"{first} But {found['obstacle']}, so nothing was written."


def notes(own: Task, outputs: Outputs, lesson: Lesson, split: Split, earlier: Learnt | None) -> Iterator[str]:
    """Yield what the closing summary should say about the classes, and about an earlier head."""
    task = outputs.task
    if outputs.renamed is not None:
        pairs = [
            f"{task.predictions[at]} for {name}"
            for name, at in zip(own.predictions, outputs.renamed, strict=True)
        ]
        yield f"The labels seem to be the model's own answers under other names: {some_of(pairs, 12)}."
    elif outputs.is_new and task.predicts_classes:
        yield f"The labels give the model new classes: {some_of(task.names, 12)}."
        if len(own.names) == len(task.names):
            yield "If they are its own under other names, list them in its order with --classes."
        if task.has_positives and not task.positive:
            yield f"{task.names[1]} counts as positive; --positive names another."
    if task.predicts_classes and lesson.targets.shape[1] > 1:
        counts = dict(zip(task.names, (lesson.targets > 0).sum(axis=0).tolist(), strict=True))
        if none := [name for name, count in counts.items() if not count]:
            yield f"No item to learn from is labelled {some_of(none)}, so the gain says nothing of those classes."
        if few := [name for name, count in counts.items() if 0 < count < _FEW_LABELS]:
            yield f"Fewer than {_FEW_LABELS} items to learn from are labelled {some_of(few)}."
    if earlier and not np.isin(np.concatenate([earlier.sample, earlier.referrals]), split.checksums).all():
        yield "The new head replaces the earlier one, some of whose labels are not among these. Give those too."


def next_command(invocation: Invocation, output: Path, labels: Labels, set_aside: int) -> str:
    """Spell `calibrate` for the new model, whose settings file holds the flags that say how to read an item."""
    flags = {
        name: value
        for name, value in invocation.flags.items()
        if name != "config"
        and (name not in DECLARATIONS or name in DIALECT or DECLARATIONS[name].effect == "selection")
    }
    if not set_aside:
        return Invocation(str(output), ("INPUT",), {"labels": "LABELS"}, invocation.takes).line("calibrate")
    if any(file.holds_referred_only for file in labels.files) and not labels.has_spot_checks:
        flags["labels"] = [str(file.path) for file in labels.files if not file.holds_referred_only]
    inputs = tuple("INPUT" if each == "-" else each for each in invocation.inputs)
    return replace(invocation, model=str(output), inputs=inputs, flags=flags).line("calibrate")
