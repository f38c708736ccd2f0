"""Which labels can show fitness: those of a random sample. A good model, too, errs on the items it refers."""

import numpy as np

from mcdcli.cases.grouping import Cases
from mcdcli.cases.spot_checks import draws_of
from mcdcli.errors import UsageError
from mcdcli.labels.labelled import Labelled
from mcdcli.labels.scored_run import ScoredRun
from mcdcli.labels.selection import one_of_each_case, selection_in
from mcdcli.labels.source import Labels
from mcdcli.results.versions import headline
from mcdcli.types import Array


def holds_queue(labels: Labels) -> bool:
    """Tell whether some of the labels are reviewers' grades of referred items."""
    return not labels.masks and any(file.holds_referred_only for file in labels.files)


def drawn_at_random(run: ScoredRun, labels: Labels, labelled: Labelled, seed: int) -> Array:
    """Mark the items of the run (N,) whose labels are a random sample, such as the spot checks in a queue."""
    none, figures, names = np.zeros_like(labelled.used), run.sampled.figures, labelled.case_names
    if not holds_queue(labels):
        return labelled.used if labelled.seems_random else none
    try:
        drawn, _ = labels.drawn_at_random(run.matcher(headline(figures)), draws_of(run.ids, names, seed))
    except UsageError:  # which items were picked cannot be told
        return none
    drawn = drawn & labelled.used
    compared = labelled.counts & figures.finite & one_of_each_case(Cases.of(len(drawn), names), names)
    return none if selection_in(figures, run.task, drawn, compared, None) else drawn
