"""Build the data that the review page's script reads."""

import hashlib
import os
import re
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from mcdcli.checks.registry import all_checks
from mcdcli.errors import UsageError, warn
from mcdcli.results.private_paths import shortened, without_folders
from mcdcli.results.reader import figure_columns
from mcdcli.results.table import Results
from mcdcli.results.versions import Version, special_versions
from mcdcli.review.options import ReportOptions
from mcdcli.review.overlays import Overlays, legend_of, warn_of_faults
from mcdcli.review.picture_files import replaced_rows
from mcdcli.review.pictures import Picture, embed
from mcdcli.review.positive_words import positive_words
from mcdcli.review.queue import Queue, check_advice
from mcdcli.review.referral_explanations import CLOSE, KINDS, explained, rule_data, threshold_causes
from mcdcli.segmentation.truth.verdicts import VERDICTS
from mcdcli.settings import Settings
from mcdcli.tasks import Task
from mcdcli.types import AREA, FURTHER_MEASURES, Array, OnProgress

MOST_PASSES = 40  # drawn for one item; more are thinned to evenly spaced ranks
_TEXTS = ("id", "prediction", "top_class", "target", "reason", "scored_at", "prediction_set")
_NOT_SHOWN = ("epistemic", "aleatoric", "total")  # unless they order the queue


@dataclass(frozen=True)
class Choices:
    """The labels that a reviewer is offered, and their keys."""

    classes: list[str]
    complete: bool  # false where they are only those that the model happened to predict
    keys: list[str]  # for each class a digit, or nothing


def choices_for(results: Results, settings: Settings) -> Choices:
    """Choose the labels to offer. A class gets a key only if it would have the same one on any other day."""
    if results.task.per_pixel:
        return _in_order(list(VERDICTS))
    record, names = results.record, list(results.task.names)
    if record.task.separate_outputs:
        return _in_order(names if len(names) > 1 or record.task.predicts_classes else [])
    seen = set(results.texts("top_class" if "top_class" in results.own else "prediction")) - {""}
    if settings.classes and (strange := sorted(seen - set(settings.classes))):
        raise UsageError(
            f"The results hold the class {strange[0]!r}, which --classes lacks. Give those that score used."
        )
    if settings.classes:
        return _in_order(list(settings.classes))
    return _in_order(names, record.complete, record.ordered)


def _in_order(names: list[str], complete: bool = True, ordered: bool = True) -> Choices:
    """Assign keys: a class that is a digit gets that digit, and any other its place from 0."""
    keys = {name: str(at) if ordered and at < 10 else "" for at, name in enumerate(names) if name}
    are_digits = all(re.fullmatch(r"[0-9]", name) for name in keys)
    return Choices(list(keys), complete, list(keys if are_digits else keys.values()))


def _columns(results: Results, rows: Array, measure: str) -> dict[str, Any]:
    """Return the page's rows by column, which is far smaller and quicker to load than an object a row."""
    texts = [name for name in _TEXTS if name in results.own]
    items: dict[str, Any] = {name: results.texts(name, rows) for name in texts}
    items["id"] = list(map(shortened, items["id"]))
    if results.area_classes:
        spreads = np.stack([results.figures(f"{AREA}std_{name}") for name in results.area_classes], axis=1)
        items |= {"areas": _listed(results.areas[rows]), "area_stds": _listed(spreads[rows].round())}
    if results.cases is not None:
        items["case"] = [shortened(results.cases[row]) for row in rows.tolist()]
    items["uncertainty_kind"], details = explained(results, rows)
    items["detail"] = list(map(without_folders, details))
    causes, values = threshold_causes(results, rows)
    items |= {"cause": causes.tolist(), "cause_value": _rounded(values, 6)}
    digits = _digits(results, rows)
    for name in figure_columns(results.own) + results.further_measures:
        if name == measure or name not in _NOT_SHOWN:
            items[name] = _rounded(results.figures(name)[rows], digits)
    if results.task.has_several_outputs:
        items["outputs"] = _outputs(results, rows)
    if results.pass_columns and not results.task.per_pixel:
        passes = np.sort(np.stack([results.figures(name)[rows] for name in results.pass_columns], axis=1))
        dots = _thinned(passes)
        shown = _listed(dots.round(3)) if results.task.predicts_classes else _rounded(dots, digits[:, None])
        items["passes"] = [[each for each in row if each is not None] for row in shown]
        if "passes" in results.own:  # of --stop-early
            items["pass_count"] = np.isfinite(passes).sum(axis=1).tolist()
    return items | {"row": [[name, list(map(shortened, results.texts(name, rows)))] for name in results.kept]}


def _digits(results: Results, rows: Array, ending: str = "") -> Array:
    """Return (N,) the significant digits to keep of an output. A large value with a small spread needs more."""
    if results.task.predicts_classes:
        return np.full(len(rows), 4)
    mean, std = (results.figures(name + ending)[rows] for name in ("mean", "std"))
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(np.ceil(np.log10(np.abs(mean) / std)) + 3).clip(6, 15))


def _outputs(results: Results, rows: Array) -> list[dict[str, Any]]:
    """Return each output's name and columns."""
    kinds = ("mean",) if results.task.predicts_classes else results.task.output_columns
    found = []
    for name in results.task.names:
        digits = _digits(results, rows, f"_{name}")
        columns = {kind: _rounded(results.figures(f"{kind}_{name}")[rows], digits) for kind in kinds}
        found.append({"name": name, **columns})
    return found


def _thinned(passes: Array) -> Array:
    """Thin sorted passes (N, T), with NaN after an item's last, to MOST_PASSES at evenly spaced ranks."""
    last = np.maximum(np.isfinite(passes).sum(axis=1, keepdims=True), MOST_PASSES) - 1
    ranks = (last * np.linspace(0, 1, MOST_PASSES)).round().astype(int)
    return passes if passes.shape[1] <= MOST_PASSES else np.take_along_axis(passes, ranks, axis=1)


def _rounded(values: Array, digits: Array | int) -> Any:
    with np.errstate(all="ignore"):
        scale = 10 ** np.clip(digits - 1 - np.floor(np.log10(np.abs(values))), 0, 22)
        return _listed(np.round(values * scale) / scale)


def _listed(values: Array) -> Any:
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def source_digests(results: Results, file: Path) -> dict[str, str]:
    """Return the digests by which the browser tells these grades from those for other results. Empty if unknown."""

    def digest(value: object) -> str:
        return hashlib.sha256(ascii(value).encode()).hexdigest()[:6]

    record, task = results.record, results.task
    model = question = ""
    if not record.inferred:
        model = digest([record.values.get(name) for name in ("models", "output_name")])
        question = digest([not task.predicts_classes, sorted(task.names)])
    return {
        "key": hashlib.sha256(os.fsencode(file.resolve())).hexdigest()[:12],
        "model": model,
        "question": digest(VERDICTS) if task.per_pixel else question,
    }


def page_tabs(queue: Queue, are_pictures: bool) -> tuple[Array, dict[str, list[int]]]:
    """Return the page's rows of the results, and each tab's places among them."""
    tabs: dict[str, list[int]] = {
        "referred": queue.referred.tolist(),
        "positives": [] if queue.positives is None else queue.positives.tolist(),
        "retake": queue.retakes.tolist() if are_pictures else [],
    }
    # In turns, so that both tabs get pictures before the budget runs out.
    in_turns = chain(*zip_longest(tabs["referred"], tabs["positives"]), tabs["retake"])
    place = {row: at for at, row in enumerate(dict.fromkeys(row for row in in_turns if row is not None))}
    return np.array(list(place), np.intp), {name: [place[row] for row in tab] for name, tab in tabs.items()}


def queue_data(
    results: Results, rows: Array, queue: Queue, choices: Choices, sure: Array | None
) -> dict[str, Any]:
    """Return the task, the labels to offer, and the figures of these rows."""
    return {
        "task": _form_of(results.task),
        "positive_class": results.positive_class,
        "meanings": positive_words(results.record),
        "legend": legend_of(results) if results.task.per_pixel else None,
        "text": _text_places(results),
        "measure": queue.measure,
        "classes": choices.classes,
        "classes_complete": choices.complete,
        "positive_classes": _positive_classes(results),
        "keys": choices.keys,
        "passes": len(results.pass_columns),
        "items": _columns(results, rows, queue.measure),
        "picks": np.flatnonzero(results.spot_checks[rows]).tolist() if results.has_spot_checks else None,
        "blind": np.flatnonzero(queue.blind[rows]).tolist(),
        "sure": [] if sure is None else np.flatnonzero(sure[rows]).tolist(),
        "advice": check_advice(),
        "uncertainty_kinds": KINDS,
        "close": CLOSE,
        **rule_data(results),
        "further": [*all_checks(), *FURTHER_MEASURES],
    }


def _positive_classes(results: Results) -> list[str] | None:
    """Return the classes of --positive. Only a record names them."""
    task = results.task
    return None if results.record.inferred else [task.names[at] for at in task.positive]


def _text_places(results: Results) -> list[int] | None:
    """Return the places of the model's texts among the kept columns. A name that clashed has a prefix."""
    kept = results.kept
    places = [
        next((kept.index(each) for each in (name, f"input_{name}") if each in kept), None)
        for name in results.record.text_columns
    ]
    return [at for at in places if at is not None] or None


def picture_data(
    results: Results,
    file: Path,
    rows: Array,
    paths: list[str] | None,
    settings: Settings,
    options: ReportOptions,
    progress: OnProgress | None,
) -> dict[str, Any]:
    """Return the pictures of these rows with their overlays, and what tells each row's version from others."""
    places, ids = rows.tolist(), results.texts("id", rows)
    overlays = Overlays(options.maps, results, rows) if options.maps else None
    pictures: dict[int, Picture] = {}
    if are_shown := paths is not None or bool(overlays):
        own = None if paths is None else [paths[row] for row in places]
        pictures = dict(zip(places, embed(ids, own, settings, options, progress, overlays), strict=False))
    files = {row: paths[row] for row, picture in pictures.items() if picture.digest and paths}
    replaced = replaced_rows(results, file, files)
    if replaced:
        warn(
            f"{len(replaced):,} of {len(pictures):,} pictures have changed since they were scored, such as "
            f"{files[min(replaced)]}. The page shows them without the model's answer; score them again."
        )
    drawn = [{} if row in replaced else picture.overlays for row, picture in pictures.items()]
    if options.maps:
        warn_of_faults(drawn, ids, options.maps)
    return {
        "pictures": [picture.embedded for picture in pictures.values()] if are_shown else None,
        "layers": drawn if overlays else None,
        "originals": [picture.full for picture in pictures.values()],
        "marks": _version_marks(results, rows, {row: pictures[row].digest for row in files}, replaced),
    }


def _version_marks(
    results: Results, rows: Array, digests: dict[int, str], replaced: set[int]
) -> dict[int, str]:
    """Spell each row's version but for its figures, by its place on the page. `digests` are of the pictures shown."""
    versions, places = special_versions(results, rows), rows.tolist()
    if results.area_classes:
        for row in places:
            versions[row] = replace(versions.get(row, Version()), area=results.foreground[row])
    for row, digest in digests.items():
        versions[row] = replace(versions.get(row, Version()), file=digest, replaced=row in replaced)
    marks = (
        f"{text} {versions[row].marks()}" if row in versions else text
        for row, text in zip(places, results.marks.texts(rows), strict=True)
    )
    return {at: text.strip() for at, text in enumerate(marks) if text}


def _form_of(task: Task) -> str:
    """Name the form of answer that the page's scripts are to show and ask for."""
    if task.per_pixel:
        return "segmentation"
    if task.separate_outputs:
        return "multilabel" if task.predicts_classes else "regression"
    return "binary" if task.has_positives else "multiclass"
