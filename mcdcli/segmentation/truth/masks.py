"""Compare each image with its mask while its pixels are at hand, and judge them all once the run ends."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcdcli.errors import UnreadableError, UsageError, warn
from mcdcli.labels.values import some_of
from mcdcli.models.metadata.sources import reduces_labels
from mcdcli.sampling.figures import UncertaintyStats
from mcdcli.sampling.sampler import Sampled
from mcdcli.scoring.pipeline import Scored
from mcdcli.segmentation.grid import Grid, grids_of
from mcdcli.segmentation.truth.agreement import Agreement, expected_shortfall
from mcdcli.segmentation.truth.mask_reader import flattened_jpegs, read_mask, turned
from mcdcli.segmentation.truth.mask_store import MaskFolders, MasksInMemory
from mcdcli.segmentation.truth.mask_values import FULL, IGNORED, UNSETTLED, MaskValues
from mcdcli.segmentation.truth.options import USUAL_MIN_DICE, MaskOptions
from mcdcli.segmentation.truth.verdicts import VERDICTS
from mcdcli.settings import Settings
from mcdcli.tasks import Task
from mcdcli.tasks.task import BACKGROUNDS
from mcdcli.types import Array, Shape

MOST_FAULTS = 3  # are named; a fault that all masks share must not wait for the whole run
_UPRIGHT, _STORED, _EITHER = 1, 2, 3  # how the mask of a picture that EXIF turns was seen to lie
_MOSTLY = 2 / 3


@dataclass(frozen=True)
class MaskComparison:
    """N items, each compared with its mask.

    The agreements leave out the pixels that hold FULL, and `..._full` have those as foreground.
    """

    names: Array  # (N,) objects: of each one's mask, or empty
    is_exact: Array  # (N,) see `MaskMatch`
    faults: Array  # (N,) objects: what is wrong with the mask, or empty
    holds: Array  # (N, 2) bool: a class number but 0, and FULL where no flag has said what it is
    orientations: Array  # (N,) _UPRIGHT, _STORED or _EITHER; 0 where it does not matter
    agreements: dict[str, Agreement]  # for dropout, dropout_full, and with a plain pass plain and plain_full


@dataclass(frozen=True)
class MaskVerdicts:
    """The verdicts on N items."""

    texts: list[str]  # a verdict, or empty for want of a mask
    unmatched: list[str]
    ambiguous: list[str]
    agreements: dict[str, Agreement]  # for dropout, and any plain pass
    notes: list[str]
    ignores_full: bool  # where no flag said so


class Masks:
    def __init__(
        self,
        store: MaskFolders | MasksInMemory,
        options: MaskOptions,
        min_dice: float | None,
        settings: Settings,
    ) -> None:
        self.store, self._options = store, options
        self.min_dice = options.min_dice or min_dice or USUAL_MIN_DICE
        folder = None if settings.declared == "ignore" or options.mask_values else settings.model_folder
        self._is_reduced = folder is not None and reduces_labels(folder)

    def _meanings(self, task: Task) -> MaskValues:
        options = self._options
        if self._is_reduced:
            ignored = (FULL,) if options.mask_ignore is None else options.mask_ignore
            options = replace(
                options, mask_values=tuple(range(1, len(task.names) + 1)), mask_ignore=(0, *ignored)
            )
        return MaskValues(options, task)

    def check(self, task: Task, has_ids: bool) -> None:
        """Refuse masks that cannot suit this task or these items."""
        if not task.per_pixel:
            raise UsageError(
                f"--labels names masks, which are for segmentation, and this is a {task.name} task. Name a CSV "
                "of ids and labels, or write --labels folders to take each image's label from its folder's name."
            )
        if has_ids and self.store.count is not None:
            raise UsageError(
                "These masks go by position, and the items have ids. Name a folder of masks; or, in Python, give a "
                "mapping from id to mask."
            )
        if not has_ids and self.store.count is None:
            raise UsageError(
                "These items have no names to find a mask by. Give one mask for each, in order: stacked in a .npy "
                "file, or in Python as a sequence."
            )
        self._meanings(task)

    def compare(self, scored: Scored) -> MaskComparison:
        """Compare all the items of a shard with their masks. Thread-safe."""
        items, sampled, task = scored.items, scored.sampled, scored.verdict.rule.task
        count, meanings, grids = len(items), self._meanings(task), _grids(scored)
        sides = {"dropout": sampled.figures} | ({"plain": sampled.plain} if sampled.plain else {})
        empty = {n + part: Agreement.empty(count, task.counted) for n in sides for part in ("", "_full")}
        names, faults = np.full(count, "", object), np.full(count, "", object)
        found = MaskComparison(
            names, np.zeros(count, bool), faults, np.zeros((count, 2), bool), np.zeros(count, int), empty
        )
        rows = np.where(items.read, np.cumsum(items.read) - 1, -1).tolist()
        for at, (id, row) in enumerate(zip(items.ids.to_pylist(), rows, strict=True)):
            path = items.files[at].path if items.files else ""
            try:
                if (match := self.store.find(id, path)) is None:
                    continue
                names[at], found.is_exact[at] = match
                if row < 0 or not sampled.figures.finite[row]:
                    continue
                mask, orientation = read_mask(self.store.contents[match.name], meanings)
                if not scored.settings.no_exif:
                    of_picture = 1 if items.orientations is None else int(items.orientations[row])
                    mask, found.orientations[at] = self._upright(
                        mask, orientation, of_picture, grids[row].source
                    )
                grid = _fitting(grids[row], mask.shape, scored, id)
                values = np.unique(mask).tolist()
                classes = meanings.classes_of(list(map(int, values)))
            except UnreadableError as error:
                faults[at] = f"{names[at]} {error}".strip()
                continue
            numbers = [value for value, truth in zip(values, classes, strict=True) if truth >= 0]
            found.holds[at] = any(numbers), meanings.guesses_at_full and FULL in values
            for value, truth in zip(values, classes, strict=True):
                if truth != IGNORED:
                    _add(found, at, truth, mask == value, grid, sides, row)
        return found

    def _upright(self, mask: Array, own: int, of_picture: int, source: Shape) -> tuple[Array, int]:
        """Turn a mask as its picture was turned. A tool that ignores EXIF draws on the picture as stored."""
        orientation, said = own if own > 1 else of_picture, self._options.mask_orientation
        if own > 1 or orientation == 1 or said:
            return (turned(mask, orientation) if own > 1 or said == "stored" else mask), 0
        if orientation < 5 or source[0] == source[1]:
            return mask, _EITHER
        return (turned(mask, orientation), _STORED) if mask.shape == source[::-1] else (mask, _UPRIGHT)

    def verdicts(
        self,
        found: MaskComparison,
        ids: Sequence[str],
        paths: Sequence[str] | None,
        run: Sampled,
        task: Task,
    ) -> MaskVerdicts:
        """Settle what only all the masks together can tell, and give each image its verdict."""
        if self.store.count not in (None, len(ids)):
            raise UsageError(f"There are {self.store.count:,} masks for {len(ids):,} items; give one each.")
        refuse_faults(found.faults[found.faults != ""].tolist())
        read = {name: self.store.contents[name] for name in found.names[run.figures.finite] if name}
        refuse_faults(flattened_jpegs(read, found.names[found.holds.any(axis=1)]))
        names, ambiguous = _one_image_each(found, paths)
        has_mask = names != ""
        if not has_mask.any():
            raise _nothing_matched(self.store, ambiguous, ids[0])
        _check_orientation(found.orientations * has_mask, names)
        holds = found.holds & has_mask[:, None]
        is_foreground, notes = _settle_full(holds, names, self._meanings(task))
        if self._is_reduced:
            notes.append(
                f"The model declares do_reduce_labels, so in the masks 0 is ignored and 1 is {task.names[0]}; "
                "--mask-values says otherwise."
            )
        agreements = {
            name: each.plus(found.agreements[f"{name}_full"]) if is_foreground else each
            for name, each in found.agreements.items()
            if not name.endswith("_full")
        }
        own, scored = agreements["dropout"], run.figures.finite
        _warn_of_unseen(own, has_mask)
        # A mask that is ignored from edge to edge says nothing.
        has_label = has_mask & (own.true.any(axis=1) | ~scored)
        texts = np.where(
            has_label, np.array(VERDICTS)[(own.falls_short(self.min_dice) | ~scored).astype(int)], ""
        )
        claimed = {*found.names, *map(os.path.normpath, paths or ())}
        unmatched = [name for name in self.store.contents if name not in claimed]
        ignores_full = bool(holds[:, 1].any()) and not is_foreground
        return MaskVerdicts(texts.tolist(), unmatched, ambiguous, agreements, notes, ignores_full)


def _add(
    found: MaskComparison,
    at: int,
    truth: int,
    marked: Array,
    grid: Grid,
    sides: dict[str, UncertaintyStats],
    row: int,
) -> None:
    total, under = np.count_nonzero(marked), grid.counted(marked)
    for name, figures in sides.items():
        assert figures.pixel_classes is not None and figures.pixel_means is not None
        if figures.finite[row]:
            agreement = found.agreements[f"{name}_full" if truth == UNSETTLED else name]
            answers, means = figures.pixel_classes[row], figures.pixel_means[row]
            agreement.add(at, 1 if truth == UNSETTLED else truth, int(total), under, answers, means)


def _grids(scored: Scored) -> list[Grid]:
    answers = scored.sampled.figures.pixel_classes
    assert answers is not None
    return grids_of(answers.shape[1:], len(answers), scored.items.placements, scored.settings.output_frame)


def _fitting(grid: Grid, shape: Shape, scored: Scored, id: str) -> Grid:
    """Return a grid over a mask of this shape. An array goes to the model as it is, so a mask has two of its sides."""
    if shape == grid.source:
        return grid
    sides = scored.items.x.shapes[0]
    if scored.items.placements is None and shape in (sides[:2], sides[-2:]):
        placements = np.array([[(side, side, 0, side) for side in shape]])
        return grids_of(grid.shape, 1, placements, scored.settings.output_frame)[0]
    remedy = "one of the two is turned" if shape == grid.source[::-1] else "save it at the image's own size"
    raise UnreadableError(
        f"is {shape[1]} wide and {shape[0]} high, but {id} is {grid.source[1]} wide and {grid.source[0]} high; "
        + remedy
    )


def without_pixels(scored: Scored) -> Sampled:
    """Drop the pixels. A plain pass has no spread, so its `expected_shortfall` stands in for that."""
    figures, plain = scored.sampled.figures, scored.sampled.plain
    if plain and plain.pixel_classes is not None and plain.pixel_means is not None:
        pixels = zip(plain.pixel_classes, plain.pixel_means, _grids(scored), strict=True)
        counted = scored.verdict.rule.task.counted
        shortfall = np.array(
            [expected_shortfall(answers, means, grid.weights(), counted) for answers, means, grid in pixels]
        )
        plain = replace(plain, dice_spread=shortfall, pixel_classes=None, pixel_means=None)
    return replace(
        scored.sampled, figures=replace(figures, pixel_classes=None, pixel_means=None), plain=plain
    )


def refuse_faults(faults: Sequence[str]) -> None:
    """Refuse masks that cannot be used, since leaving them out could leave out the hard images."""
    if faults:
        lead = "These masks cannot be used"
        if len(faults) >= MOST_FAULTS:
            lead += ", and there may be more"
        raise UsageError("\n  ".join([f"{lead}:", *(f"{each}." for each in faults[:MOST_FAULTS])]))


def _one_image_each(found: MaskComparison, paths: Sequence[str] | None) -> tuple[Array, list[str]]:
    """Return each item's mask, and the masks that several images fit equally well, which go to none."""
    names, claims, ambiguous = found.names.copy(), defaultdict(list), []
    for at in np.flatnonzero(names != "").tolist():
        claims[names[at]].append(at)
    for name, items in claims.items():
        best = [at for at in items if found.is_exact[at]] or items
        if paths and len({os.path.realpath(paths[at]) for at in best}) > 1:
            ambiguous.append(name)
            best = []
        names[[at for at in items if at not in best]] = ""
    return names, ambiguous


def _nothing_matched(store: MaskFolders | MasksInMemory, ambiguous: Sequence[str], id: str) -> UsageError:
    if ambiguous:
        return UsageError(
            f"Each mask fits several images, such as {ambiguous[0]}. Give the masks the images' subfolders."
        )
    return UsageError(
        f"No mask matches an image: there is {next(iter(store.contents))}, and the images are named like {id}. "
        "A mask has its image's name, with any suffix and perhaps an ending such as _mask, and its subfolders."
    )


def _check_orientation(orientations: Array, names: Array) -> None:
    if not (unsure := names[orientations == _EITHER].tolist()):
        return
    words = f"EXIF turns the pictures of {some_of(unsure, 3)}, whose shape does not tell how the masks lie"
    if (orientations == _STORED).any():
        raise UsageError(
            f"{words}, and others such as {names[orientations == _STORED][0]} lie as their picture is stored. Give "
            "--mask-orientation stored if all do; or else turn those."
        )
    if not (orientations == _UPRIGHT).any():
        raise UsageError(f"{words}. Say which with --mask-orientation upright or stored.")


def _settle_full(holds: Array, names: Array, meanings: MaskValues) -> tuple[bool, list[str]]:
    """Decide whether FULL is foreground, and return a note that says so."""
    foreground, full = holds.T
    if not full.any():
        return False, []
    if not meanings.may_be_foreground:
        return False, [f"Pixels that hold {FULL} are ignored."]
    if not foreground.any():
        return True, [f"The masks hold 0 and {FULL}, so {FULL} is foreground."]
    if (foreground & full).any():
        return False, [f"The masks hold class numbers beside {FULL}, so {FULL} is ignored."]
    raise UsageError(
        f"Some masks hold class numbers, such as {names[foreground][0]}, and others {FULL}, such as "
        f"{names[full][0]}, so what {FULL} means is unclear. Give --mask-ignore {FULL} if it marks what does not "
        "count, or --mask-ignore none if foreground."
    )


def _warn_of_unseen(own: Agreement, has_mask: Array) -> None:
    counts = own.counted & has_mask[:, None]
    if cut := int((own.unseen * counts).any(axis=1).sum()):
        share = own.unseen[counts].sum() / own.true[counts].sum()
        warn(
            f"In {cut:,} of {has_mask.sum():,} masks some foreground ({share:.1%} of all) lies outside the part "
            "that the model answers for, and counts as missed. --resize pad or stretch shows it the whole picture."
        )


def check_classes(verdicts: MaskVerdicts, used: Array, task: Task, for_promise: bool) -> None:
    """Refuse masks with no foreground, or with another background. Either gives any model a Dice near 1."""
    if not task.has_background:
        return
    totals, names = verdicts.agreements["dropout"].true[used].sum(axis=0), task.predictions
    if not totals[1:].any():
        words = f"No mask holds anything but {names[0]}"
        if verdicts.ignores_full:
            raise UsageError(
                f"{words} and {FULL}, which would be ignored. If that is meant, give --mask-ignore {FULL}; if it "
                "stands for some classes together, name them with --positive."
            )
        words += ", so nothing here shows whether the model finds anything. Add images that have some."
        if for_promise:
            raise UsageError(words)
        warn(words)
    if task.positive or names[0].casefold() in BACKGROUNDS:
        return
    named = [name for name in names[1:] if name.casefold() in BACKGROUNDS]
    if named or totals[1:].max() > _MOSTLY * totals.sum():
        raise UsageError(
            f"Dice takes the first class, {names[0]}, as the background, but that seems to be "
            f"{(named or [names[1 + totals[1:].argmax()]])[0]}. Name the classes that count with --positive"
            + ("." if named else "; or, if the first is the background, call it background in --classes.")
        )
