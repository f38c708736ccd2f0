"""`report`: writes the page that a reviewer works through."""

import hashlib
import os
from collections import Counter
from dataclasses import replace
from datetime import datetime
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from mcdcli.checks.registry import all_checks
from mcdcli.errors import warn
from mcdcli.inputs.ids import look_like_pictures, path_of
from mcdcli.labels.file import LabelFile, is_missing
from mcdcli.labels.matcher import ResultsMatcher
from mcdcli.labels.segmentation.verdicts import VERDICTS
from mcdcli.outputs.pages import write_page
from mcdcli.records import FURTHER_MEASURES, Array, OnProgress
from mcdcli.results.origin import open_results, promise_for
from mcdcli.results.record import Record
from mcdcli.results.table import Results
from mcdcli.results.versions import Version, special_versions
from mcdcli.review.choices import Choices, choices_for
from mcdcli.review.doubts import CLOSE, KINDS
from mcdcli.review.items import page_items
from mcdcli.review.layers import Layers, check_maps, legend_of, warn_of_faults
from mcdcli.review.locating import picture_paths
from mcdcli.review.options import ReportOptions
from mcdcli.review.pictures import Picture, embed, original_of
from mcdcli.review.queue import Queue, check_advice, make_queue, sure_positives
from mcdcli.review.replacements import replaced_rows
from mcdcli.scoring.tally import counted
from mcdcli.settings import DECLARATIONS, Settings

CANNOT_TELL = "?"  # the page's label for an item that was looked at and could not be judged
_DECODING = ("no_exif", "levels", "bands", "alpha")


def report(
    file: Path, output: Path, settings: Settings, options: ReportOptions, progress: OnProgress | None
) -> list[str]:
    """Returns the closing summary."""
    results = open_results(file, settings, has_maps=bool(options.maps))
    check_maps(results, options.maps)
    settings = _as_scored(settings, results.record)
    ids, paths = results.texts("id"), picture_paths(results, file, settings, options)
    are_pictures = paths is not None or bool(options.maps) or look_like_pictures(ids)
    recent, current = results.scored_since(options.since), results.current
    done = _reviewed(results, options, paths or (list(map(path_of, ids)) if are_pictures else None))
    choices = choices_for(results, settings)
    sure = sure_positives(results, settings, options.positive, _model_classes(results, choices))
    standing, referred = current | results.displaced, results.referrals
    in_scope = recent & standing
    # An audit counts only current rows, so a displaced spot check is not worth a grade.
    unseen = standing & ~done
    is_due = current | referred | (False if sure is None else sure)
    queue = make_queue(results, recent & unseen & is_due, unseen, sure, options.sort)
    rows, tabs = _tabs(queue, are_pictures)
    data = {
        # With a grade's version, this tells the browser which results it was given for.
        "key": hashlib.sha256(os.fsencode(file.resolve())).hexdigest()[:12],
        "name": file.stem,
        **_origin(results),
        "numbered": results.marks.are_numbered,
        "openings": sorted(results.marks.openings),
        "tabs": tabs,
        "are_pictures": are_pictures,
        **_described(results, rows, queue, choices, sure),
        **_shown(results, file, output, rows, paths, settings, options, progress),
    }
    gone = recent & ~standing & ~done
    already = int((referred & in_scope & done).sum())
    # On a short page, counts that held the spot checks would tell what the model said of them.
    hidden = queue.blind & np.isfinite(results.figures("mean"))
    told = referred & in_scope & ~hidden
    promise, no_promise = promise_for(results, settings)
    write_page(
        output,
        "review/page/review.html",
        data=data,
        source=file.name,
        written=datetime.now().astimezone(),
        since=options.since and options.since.astimezone(),
        promise=promise,
        no_promise=no_promise,
        total=int(in_scope.sum()),
        referred=int(told.sum()),
        reasons=Counter(results.reasons[told].tolist()).most_common(),
        hides=hidden.any(),
        replaced=_superseded(gone & referred, "referral", ids, file),
        replaced_positives=0 if sure is None else _superseded(gone & sure & ~referred, "positive", ids, file),
        already=already,
        only_referred=(referred & ~hidden)[queue.referred].all(),
        has_positives=queue.positives is not None,
    )
    return [
        _counted(results, queue, int(in_scope.sum()), already, output),
        *_hints(results, choices, settings, are_pictures, paths is not None),
        *_segmentation_hints(results, options, paths is not None),
    ]


def _as_scored(settings: Settings, record: Record) -> Settings:
    """Pictures are shown as the model saw them, and lie as they did under the maps."""
    stored = {
        name: DECLARATIONS[name].parse(record.values[name]) for name in _DECODING if name in record.values
    }
    return replace(settings, **(stored if record.inferred else {"no_exif": False} | stored))


def _model_classes(results: Results, choices: Choices) -> list[str]:
    return list(results.record.readout.names) if results.task == "segmentation" else choices.classes


def _origin(results: Results) -> dict[str, str]:
    """Digests by which the browser tells these grades from those for other results. Empty where unknown."""
    record, is_known = results.record, not results.record.inferred
    model = is_known and [record.values.get(name) for name in ("models", "output_name")]
    question: Any = is_known and [results.task == "regression", sorted(record.readout.names)]
    question = VERDICTS if results.task == "segmentation" else question
    return {
        name: hashlib.sha256(ascii(value).encode()).hexdigest()[:6] if value else ""
        for name, value in (("model", model), ("question", question))
    }


def _reviewed(results: Results, options: ReportOptions, paths: list[str] | None) -> Array:
    """Which rows have a label. One that has changed since its review, as a retaken photo has, has none."""
    done = np.zeros(len(results), bool)
    for path in options.reviewed:
        labels = LabelFile(path, id_column=options.label_id_column)
        judged = [
            bool(text) if labels.is_download else text == CANNOT_TELL or not is_missing(text)
            for text in labels.texts
        ]
        done |= np.array([*judged, False])[ResultsMatcher(results, paths).match(labels).rows]
    return done


def _tabs(queue: Queue, are_pictures: bool) -> tuple[Array, dict[str, list[int]]]:
    """The page's rows of the results; and each tab's places among them."""
    tabs: dict[str, list[int]] = {
        "referred": queue.referred.tolist(),
        "positives": [] if queue.positives is None else queue.positives.tolist(),
        "retake": queue.retakes.tolist() if are_pictures else [],
    }
    # In turns, so that both tabs get pictures before the budget runs out.
    in_turns = chain.from_iterable(zip_longest(tabs["referred"], tabs["positives"]))
    place = {row: at for at, row in enumerate(dict.fromkeys(row for row in in_turns if row is not None))}
    return np.array(list(place), np.intp), {name: [place[row] for row in tab] for name, tab in tabs.items()}


def _described(
    results: Results, rows: Array, queue: Queue, choices: Choices, sure: Array | None
) -> dict[str, Any]:
    return {
        "task": results.task,
        "positive_class": results.positive_class,
        "legend": legend_of(results) if results.task == "segmentation" else None,
        "text": _text_place(results),
        "measure": queue.measure,
        "classes": choices.classes,
        "classes_complete": choices.complete,
        "keys": choices.keys,
        "passes": len(results.pass_columns),
        "items": page_items(results, rows, queue.measure),
        "picks": np.flatnonzero(results.spot_checks[rows]).tolist() if results.has_spot_checks else None,
        "blind": np.flatnonzero(queue.blind[rows]).tolist(),
        "sure": [] if sure is None else np.flatnonzero(sure[rows]).tolist(),
        "advice": check_advice(),
        "doubts": KINDS,
        "close": CLOSE,
        "further": [*all_checks(), *FURTHER_MEASURES],
    }


def _text_place(results: Results) -> int | None:
    """Among the kept columns, that of the text which the model read. A name that clashed has a prefix."""
    name = results.record.values.get("text_column")
    names = results.kept
    return next((names.index(each) for each in (name, f"input_{name}") if each in names), None)


def _shown(
    results: Results,
    file: Path,
    output: Path,
    rows: Array,
    paths: list[str] | None,
    settings: Settings,
    options: ReportOptions,
    progress: OnProgress | None,
) -> dict[str, Any]:
    """The pictures of these rows, and what tells each row's version from others."""
    versions, places = special_versions(results, rows), rows.tolist()
    pictures: dict[int, Picture] = {}
    ids, layers = results.texts("id", rows), Layers(options.maps, results, rows) if options.maps else None
    if are_shown := paths is not None or bool(layers):
        own = None if paths is None else [paths[row] for row in places]
        pictures = dict(zip(places, embed(ids, own, settings, options, progress, layers), strict=False))
    for row in places if results.area_classes else ():
        versions[row] = replace(versions.get(row, Version()), area=results.foreground[row])
    files = {row: paths[row] for row, picture in pictures.items() if picture.digest and paths}
    replaced = replaced_rows(results, file, files)
    for row in files:
        version = versions.get(row, Version())
        versions[row] = replace(version, file=pictures[row].digest, replaced=row in replaced)
    if replaced:
        warn(
            f"{len(replaced):,} of {len(pictures):,} pictures have changed since they were scored, such as "
            f"{files[min(replaced)]}. The page shows them without the model's answer; score them again."
        )
    drawn = [{} if row in replaced else picture.layers for row, picture in pictures.items()]
    if options.maps:
        warn_of_faults(drawn, ids, options.maps)
    marks = (
        f"{text} {versions[row].marks()}" if row in versions else text
        for row, text in zip(places, results.marks.texts(rows), strict=True)
    )
    return {
        "pictures": [picture.embedded for picture in pictures.values()] if are_shown else None,
        "layers": drawn if layers else None,
        "originals": [original_of(picture, files.get(row, ""), output) for row, picture in pictures.items()],
        "marks": {at: text.strip() for at, text in enumerate(marks) if text},
    }


def _superseded(rows: Array, kind: str, ids: list[str], file: Path) -> int:
    """Warns of rows (N,) that leave the page although nobody has seen them."""
    if count := int(rows.sum()):
        warn(
            f"{count:,} older {kind}{'s are' if count > 1 else ' is'} left out, such as {ids[rows.argmax()]}, "
            f"as the item was scored anew before its review. See the rows of {file} where current is false."
        )
    return count


def _counted(results: Results, queue: Queue, total: int, already: int, output: Path) -> str:
    referred, picked = results.referrals[queue.referred], results.spot_checks[queue.referred]
    parts = [f"{referred.sum():,} referred"]
    if picks := int((picked & ~referred).sum()):
        in_all = f" ({picked.sum():,} with those referred anyway)" if (picked & referred).any() else ""
        parts.append(counted(picks, "spot check") + in_all)
    if others := int((~picked & ~referred).sum()):
        parts.append(f"{others:,} more of the same cases")
    if queue.positives is not None:
        parts.append(counted(len(queue.positives), "confident positive"))
    listed = " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
    ending = f"; {already:,} more were reviewed already." if already else "."
    return f"Wrote {output}: of {total:,} items, {listed} to review{ending}"


def _hints(
    results: Results, choices: Choices, settings: Settings, are_pictures: bool, are_shown: bool
) -> list[str]:
    on_purpose = settings.policy is not None and not settings.threshold
    if results.table["refer"].null_count and not on_purpose:
        warn(
            "These results were scored with no threshold, so nothing is referred as uncertain. "
            "Give score a --threshold or a policy."
        )
    hints = []
    if are_pictures and not are_shown:
        hints.append("Add --images DIR to show the pictures.")
    elif not are_pictures and settings.image_column:
        hints.append("To show the pictures, name the table that lists them with --images.")
    elif not are_pictures and not results.kept and len(results):
        hints.append("To show each item's row, score with --keep A,B.")
    if choices.classes and not any(choices.keys):
        hints.append(
            "To label with the digit keys, name all the classes in order with --config or --classes."
        )
    elif not choices.complete and len(results):
        hints.append("If the model has classes that it never predicted here, name them all with --classes.")
    return hints


def _segmentation_hints(results: Results, options: ReportOptions, are_shown: bool) -> list[str]:
    if results.task != "segmentation":
        return []
    if not options.maps:
        warn("The page shows no outline to judge. Score with --maps DIR, and give report the same --maps.")
    elif not are_shown:
        warn("The outlines lie on grey, where nobody can judge them. Add --images DIR.")
    return [] if results.area_classes else ["To say what was found in each image, score without --no-areas."]
