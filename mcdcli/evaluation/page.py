"""The page that `evaluate --html` writes."""

from collections.abc import Mapping
from pathlib import Path

from mcdcli.evaluation.panels import Found, panels_of, rule_in_words
from mcdcli.outputs.pages import write_page
from mcdcli.results.private_paths import shortened, without_folders

_LEFT_OUT = {
    "unmatched_labels": "Labels that match no item",
    "ambiguous_labels": "Labels that name several files",
    "unlabelled_items": "Items with no label",
    "copies": "Copies of another picture",
    "unscored_items": "Labelled items that could not be scored",
}
_NAMED = 200


def write_evaluation_page(path: Path, found: Found, charts: Mapping[str, str]) -> None:
    left_out = [
        (words, found[key]["count"], list(map(shortened, found[key]["ids"][:_NAMED])))
        for key, words in _LEFT_OUT.items()
    ]
    write_page(
        path,
        "evaluation/evaluation.html",
        found={**found, "notes": list(map(without_folders, found["notes"]))},
        regression=found["task"] == "regression",
        unit="cases" if "cases" in found else "items",
        warnings=list(map(without_folders, found.get("warnings", ()))),
        charts=charts,
        tables=panels_of(found),
        rule=rule_in_words(found),
        left_out=[each for each in left_out if each[1]],
    )
