"""The page that `evaluate --html` writes."""

from collections.abc import Mapping
from pathlib import Path

from mcdcli.evaluation import charts
from mcdcli.evaluation.assessment import Found, leading, noun_of, task_of
from mcdcli.evaluation.comparison import Comparison
from mcdcli.evaluation.panels import panels_of, rule_in_words
from mcdcli.outputs.pages import write_page
from mcdcli.results.private_paths import shortened, without_folders
from mcdcli.types import Array

_LEFT_OUT = {
    "unmatched_labels": "Labels that match no item",
    "ambiguous_labels": "Labels that name several files",
    "unlabelled_items": "Items with no label",
    "copies": "Copies of another picture",
    "unscored_items": "Labelled items that could not be scored",
}
_NAMED = 200


def write_evaluation_page(
    path: Path, found: Found, compared: Comparison, truth: Array, foreign: Mapping[str, Array] | None
) -> None:
    """Draw the charts and write the page. `foreign` holds the scores of the --ood items."""
    left_out = [
        (words, found[key]["count"], list(map(shortened, found[key]["ids"][:_NAMED])))
        for key, words in _LEFT_OUT.items()
    ]
    write_page(
        path,
        "evaluation/evaluation.html",
        found={**found, "notes": list(map(without_folders, found["notes"]))},
        regression=not task_of(found).predicts_classes,
        unit=noun_of(found),
        warnings=list(map(without_folders, found.get("warnings", ()))),
        charts=_charts(found, compared, truth, foreign),
        tables=panels_of(found),
        rule=rule_in_words(found),
        left_out=[each for each in left_out if each[1]],
    )


def _charts(
    found: Found, compared: Comparison, truth: Array, foreign: Mapping[str, Array] | None
) -> dict[str, str]:
    dropout, plain, best = compared.dropout, compared.plain, leading(found)
    drawn = {
        "risk": charts.risk_coverage(dropout, plain, compared.scores, best),
        "distributions": charts.distributions(dropout, compared.scores, foreign, best),
    }
    if task_of(found).predicts_classes:
        return drawn | {"reliability": charts.reliability_diagram(dropout, plain)}
    return drawn | {"reliability": charts.interval_reliability(compared.sampled.figures, truth)}
