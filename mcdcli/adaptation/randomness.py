"""Tests whether the labels that seem drawn at random are, by how the old model answers them and the other items.

`calibrate` tests that too, but only by the new head's doubt, which a choice by the old model's may not show in.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr

from mcdcli.adaptation.examples import Examples
from mcdcli.adaptation.gain import figures_from
from mcdcli.calibration.independence import refuse_queue
from mcdcli.cases.grouping import Cases
from mcdcli.errors import UsageError, warn
from mcdcli.inputs.source import Input
from mcdcli.labels.selection import one_of_each_case, selection_in
from mcdcli.settings import Settings
from mcdcli.tasks import Task
from mcdcli.types import Array

_BY_CHANCE = 0.001
_FEWEST_REFERRED = 10


def fairly_drawn(examples: Examples, inputs: Sequence[Input], task: Task, settings: Settings) -> Array:
    """Mark (N,) the examples that are a random sample, and so may be set aside. `task` is the old model's."""
    try:
        refuse_queue(inputs, settings)
    except UsageError:
        return np.zeros_like(examples.drawn)
    if cause := _unlike_the_rest(examples, task, settings) or _lack_hard_items(examples, task, settings):
        warn(
            f"The labels are no random sample of this input: {cause}. So all are learnt from, and none is set "
            "aside. For calibrate, label later items at random."
        )
        return np.zeros_like(examples.drawn)
    return examples.drawn


def _unlike_the_rest(examples: Examples, task: Task, settings: Settings) -> str | None:
    """Compare the drawn items with a sample of the others, if some of those have no label."""
    if examples.rest is None:
        return None
    drawn = examples.readings.computed.answer[examples.drawn]
    figures = figures_from(np.concatenate([drawn, examples.rest]), task, settings.cutoff)
    names = None
    if examples.cases is not None:
        names = [*np.array(examples.cases, object)[examples.drawn], *[""] * len(examples.rest)]
    compared = figures.finite & one_of_each_case(Cases.of(len(figures.finite), names), names)
    found = selection_in(figures, task, np.arange(len(compared)) < len(drawn), compared, None)
    return found and f"in a sample of it, {found}"


def _lack_hard_items(examples: Examples, task: Task, settings: Settings) -> str | None:
    """Look among the drawn items for some as hard as the referred ones.

    There are none where a labels file holds just what the reviewers did not grade.
    """
    referred, drawn = examples.referred & examples.usable, examples.drawn & examples.usable
    if not task.predicts_classes or referred.sum() < _FEWEST_REFERRED or not drawn.any():
        return None
    figures = figures_from(examples.readings.computed.answer, task, settings.cutoff)
    doubt = figures.values["least_confidence"].max(axis=1)
    is_hard = doubt > np.median(doubt[referred])
    if bdtr(is_hard[drawn].sum(), drawn.sum(), is_hard[referred].sum() / examples.seen) >= _BY_CHANCE:
        return None
    return "beside the reviewers' grades, they lack the items that the model is unsure of"
