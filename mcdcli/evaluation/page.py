"""The page that `evaluate --html` writes."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from mcdcli.evaluation import charts
from mcdcli.evaluation.assessment import Found, leading, noun_of, task_of
from mcdcli.evaluation.comparison import Comparison
from mcdcli.evaluation.main_panels import main_panels
from mcdcli.evaluation.panels import panels_of, rule_in_words
from mcdcli.evaluation.terms import terms_in
from mcdcli.outputs.pages import write_page
from mcdcli.results.private_paths import shortened, without_folders
from mcdcli.types import Array

_LEFT_OUT = {
    "unmatched_labels": "Labels that match no item",
    "ambiguous_labels": "Labels that name several files",
    "unlabelled_items": "Items with no label",
    "copies": "Copies of another picture",
    "learnt_items": "Items that the model learnt from, or of such a case",
    "unscored_items": "Labelled items that could not be scored",
}
_NAMED = 200


def write_evaluation_page(
    path: Path,
    found: Found,
    command: str,
    compared: Comparison,
    truth: Array,
    foreign: Mapping[str, Array] | None,
) -> None:
    """Draw the charts and write the page. `command` is the next step, and `foreign` the --ood items' scores."""
    left_out = [
        (words, found[key]["count"], list(map(shortened, found[key]["ids"][:_NAMED])))
        for key, words in _LEFT_OUT.items()
        if key in found
    ]
    write_page(
        path,
        "evaluation/evaluation.html",
        found={**found, "notes": list(map(without_folders, found["notes"]))},
        regression=not task_of(found).predicts_classes,
        unit=noun_of(found),
        warnings=list(map(without_folders, found.get("warnings", ()))),
        charts=_charts(found, compared, truth, foreign),
        command=(shown := _without_absolute_paths(command)),
        lacks_folders=shown != command,
        main_tables=main_panels(found),
        tables=panels_of(found),
        terms_in=terms_in,
        rule=rule_in_words(found),
        left_out=[each for each in left_out if each[1]],
    )


def _without_absolute_paths(command: str) -> str:
    """Leave only the last part of each absolute path, also within a list or after a name and =."""
    return shlex.join(
        "".join(Path(part).name if os.path.isabs(part) else part for part in re.split("([,=])(?=/)", word))
        for word in shlex.split(command)
    )


def _charts(
    found: Found, compared: Comparison, truth: Array, foreign: Mapping[str, Array] | None
) -> dict[str, str]:
    dropout, plain, best = compared.dropout, compared.plain, leading(found)
    drawn = {
        "workload": charts.workload(dropout, compared.scores, found),
        "risk": charts.risk_coverage(dropout, plain, compared.scores, best),
        "distributions": charts.distributions(dropout, compared.scores, foreign, best),
    }
    if task_of(found).predicts_classes:
        return drawn | {"reliability": charts.reliability_diagram(dropout, plain)}
    return drawn | {"reliability": charts.interval_reliability(compared.sampled.figures, truth)}
