"""`report`: writes the page that a reviewer works through."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from mcdcli.checks.registry import all_checks
from mcdcli.errors import UnreadableError, UsageError, warn
from mcdcli.inputs.ids import path_of
from mcdcli.inputs.images.decoding import open_picture
from mcdcli.inputs.images.levels import Remarks
from mcdcli.inputs.signatures import IMAGE_SUFFIXES, suffix_of
from mcdcli.labels.file import LabelFile, is_missing
from mcdcli.labels.graded import label_rows
from mcdcli.outputs.pages import write_page
from mcdcli.records import FURTHER_MEASURES, Array, OnProgress
from mcdcli.results.origin import open_results, promise_for
from mcdcli.results.table import Results
from mcdcli.review.options import ReportOptions
from mcdcli.review.queue import Queue, check_advice, make_queue, page_items
from mcdcli.review.thumbnails import data_uri
from mcdcli.scoring.threads import map_in_order
from mcdcli.settings import Settings
from mcdcli.settings.cores import available_threads

CANNOT_TELL = "?"  # the page's pick for an item that was looked at and could not be judged


def report(
    file: Path, output: Path, settings: Settings, options: ReportOptions, progress: OnProgress | None
) -> list[str]:
    """Returns the closing summary."""
    if options.images and not options.images.is_dir():
        raise UsageError(f"--images {options.images} is not a folder; name the one that score was given.")
    results = open_results(file)
    ids = results.texts("id")
    in_scope = results.scored_since(options.since)
    replaced = np.zeros(len(results), bool)
    if "current" in results.table.column_names:
        replaced = in_scope & ~results.table["current"].fill_null(True).to_numpy()
    in_scope &= ~replaced
    done = _reviewed(results, ids, options)
    queue = make_queue(results, in_scope & ~done, settings, options.positive, options.sort)
    tabs: list[list[int]] = [
        queue.referred.tolist(),
        [] if queue.positives is None else queue.positives.tolist(),
    ]
    # In turns, so that both tabs get pictures before the budget runs out.
    rows = list(dict.fromkeys(row for row in chain.from_iterable(zip_longest(*tabs)) if row is not None))
    place = {row: at for at, row in enumerate(rows)}
    pictures = _pictures([ids[row] for row in rows], settings, options, progress)
    referred, gone = results.referred & in_scope, np.flatnonzero(results.referred & replaced)
    if len(gone):
        warn(
            f"{len(gone):,} older referrals are left out, as their items were scored anew since, such as "
            f"{ids[gone[0]]}. They are the referred rows of {file} where current is false."
        )
    data = {
        # Picks outlive a page that is written anew from the same file, and stay apart from other files'.
        "key": hashlib.sha256(os.fsencode(file.resolve())).hexdigest()[:12],
        "name": file.stem,
        "task": results.task,
        "positive_class": results.positive_class,
        "measure": queue.measure,
        "classes": queue.classes,
        "classes_complete": queue.classes_complete,
        "passes": len(results.pass_columns),
        "tabs": {
            name: [place[row] for row in tab]
            for name, tab in zip(("referred", "positives"), tabs, strict=True)
        },
        "items": page_items(results, np.array(rows, dtype=np.intp)),
        "pictures": pictures,
        "advice": check_advice(),
        "further": [*all_checks(), *FURTHER_MEASURES],
    }
    write_page(
        output,
        "review/page/review.html",
        data=data,
        source=file.name,
        written=datetime.now().astimezone(),
        since=options.since and options.since.astimezone(),
        promise=promise_for(results, settings),
        total=int(in_scope.sum()),
        referred=int(referred.sum()),
        reasons=Counter(results.reasons[referred].tolist()).most_common(),
        replaced=len(gone),
        already=int((referred & done).sum()),
        has_positives=queue.positives is not None,
    )
    return [
        _counted(queue, int(in_scope.sum()), int((referred & done).sum()), output),
        *_hints(results, queue, ids, options),
    ]


def _reviewed(results: Results, ids: list[str], options: ReportOptions) -> Array:
    """Which rows have a label. One that was scored anew after its review, as a retaken photo is, has none."""
    done = np.zeros(len(results), bool)
    paths = (
        [os.path.join(options.images or "", path_of(each)) for each in ids]
        if _are_pictures(ids, options)
        else None
    )
    for path in options.reviewed:
        labels = LabelFile(path)
        judged = [text == CANNOT_TELL or not is_missing(text) for text in labels.texts]
        done |= np.array([*judged, False])[label_rows(results, labels, paths)]
    return done


def _are_pictures(ids: Sequence[str], options: ReportOptions) -> bool:
    return bool(options.images) or any(suffix_of(each) in IMAGE_SUFFIXES for each in ids[:20])


def _pictures(
    ids: list[str], settings: Settings, options: ReportOptions, progress: OnProgress | None
) -> list[str] | None:
    """For as many items as the budget allows, a data URI or why there is none."""
    folder = options.images
    if folder is None:
        return None

    remarks = {name: Remarks() for name in ids}

    def thumbnail(name: str) -> str:
        try:
            picture = open_picture(
                folder / path_of(name),
                exif=not settings.no_exif,
                at_least=options.picture_size,
                settings=settings,
                remarks=remarks[name],
            )
        except UnreadableError as error:
            return f"No picture: {error}"
        return data_uri(picture, options.picture_size)

    pictures: list[str] = []
    spent, budget = 0, options.picture_budget * 1e6
    with closing(map_in_order(thumbnail, ids, available_threads(settings))) as made:
        for picture in made:
            if (spent := spent + len(picture)) > budget:
                break
            pictures.append(picture)
            if progress:
                progress(len(pictures), max(len(pictures) / len(ids), spent / budget))
    tried = ids[: len(pictures)]
    absent = [
        name
        for name, found in zip(tried, pictures, strict=True)
        if not found.startswith("data:") and not os.path.lexists(folder / path_of(name))
    ]
    if absent:
        warn(
            f"{len(absent):,} of {len(tried):,} pictures are not in {folder}, such as {absent[0]}. --images "
            "is the folder that the ids are relative to."
        )
    if doubts := [(name, doubt) for name in tried if (doubt := remarks[name].doubt)]:
        warn(
            f"{len(doubts):,} of {len(tried):,} pictures may not be shown as the model saw them, such as "
            f"{doubts[0][0]}, which is {doubts[0][1].subjects[0]}. If score was given --levels or --bands, put "
            "them in a settings file and name it with --config."
        )
    if len(pictures) < len(ids):
        warn(
            f"Only the first {len(pictures):,} of {len(ids):,} items have a picture, to keep the page within "
            f"{options.picture_budget:g} MB. Review those and run report again with --reviewed, or raise "
            "--picture-budget."
        )
    return pictures


def _counted(queue: Queue, total: int, already: int, output: Path) -> str:
    words = f"Wrote {output}: of {total:,} items, {len(queue.referred):,} referred"
    if queue.positives is not None:
        words += f" and {len(queue.positives):,} confident positive{'s' * (len(queue.positives) != 1)}"
    return words + " to review" + (f"; {already:,} more were reviewed already." if already else ".")


def _hints(results: Results, queue: Queue, ids: list[str], options: ReportOptions) -> list[str]:
    if results.table["refer"].null_count:
        warn(
            "These results were scored with no threshold, so nothing is referred as uncertain. "
            "Give score a --threshold or a policy."
        )
    hints = []
    if not options.images and _are_pictures(ids, options):
        hints.append("Add --images DIR to show the pictures.")
    elif not options.images and not results.kept and len(results):
        hints.append("To show each item's row, score with --keep A,B.")
    if not queue.classes_complete and len(results):
        hints.append("If the model has classes that it never predicted here, name them all with --classes.")
    return hints
