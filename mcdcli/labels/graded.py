"""Labels set beside the rows of a results file."""

from collections.abc import Sequence

import numpy as np

from mcdcli.errors import UsageError, warn
from mcdcli.labels.file import LabelFile
from mcdcli.records import Array
from mcdcli.results.table import Results, seconds_of


def label_rows(results: Results, labels: LabelFile, paths: Sequence[str] | None) -> Array:
    """(N,) each result's row in `labels`, or -1. One that was scored anew after its review has none.

    `paths` are the items' files, if they are pictures.
    """
    if labels.counts_rows:
        raise UsageError(
            f"The only ids in {labels.path} are unnamed numbers, as in pandas' index, so its labels could go "
            "to the wrong items. Give it a column called id."
        )
    rows, unmatched, _ = labels.rows_of(results.texts("id"), paths, must_agree=False)
    found = np.array([-1 if row is None else row for row in rows], dtype=np.intp)
    if unmatched and (found < 0).all():
        warn(f"No id in {labels.path} is among the results, such as {unmatched[0]}; it leaves nothing out.")
    if "reviewed_at" in labels.columns and "scored_at" in results.table.column_names:
        when = [seconds_of(text, np.inf) for text in labels.column("reviewed_at", "")]
        found[results.times > np.array([*when, np.inf])[found]] = -1
    return found
