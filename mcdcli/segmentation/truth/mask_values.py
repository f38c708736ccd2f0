"""Work out which class each value, colour or palette index of a mask stands for."""

from collections.abc import Iterable, Sequence

import numpy as np

from mcdcli.errors import UnreadableError, UsageError
from mcdcli.labels.values import some_of
from mcdcli.segmentation.truth.options import COLOUR, MaskOptions
from mcdcli.tasks import Task
from mcdcli.types import Array

FULL = 255  # the foreground of a mask in black and white, and what an index mask wants ignored
IGNORED, UNSETTLED = -1, -2


class MaskValues:
    """Maps a mask's values to places in `Task.predictions`. Only all masks together settle what FULL means."""

    def __init__(self, options: MaskOptions, task: Task) -> None:
        given, names = options.mask_values, task.names
        if given and (len(given) != len(names) or len(set(map(_plain, given))) < len(given)):
            raise UsageError(
                f"--mask-values takes a value of its own for each of the model's {len(names)} classes "
                f"({some_of(names, 12)}). Name those that do not count with --mask-ignore."
            )
        self._names, self._given, self.count = names, given, len(names)
        self.by_colour = any(each >= COLOUR for each in (*given, *(options.mask_ignore or ())))
        self.by_number = bool(given) and not self.by_colour
        self._classes = {
            _plain(value): int(at in task.positive) if task.positive else at
            for at, value in enumerate(given or range(len(names)))
        }
        self.may_be_foreground = may_be_foreground = len(task.predictions) == 2 and 0 not in task.positive
        is_binary = set(map(_plain, given)) == {0, FULL} if given else may_be_foreground
        self.may_be_soft = is_binary and not options.mask_ignore
        self.guesses_at_full = not given and FULL not in self._classes and options.mask_ignore is None
        if self.guesses_at_full:
            self._classes[FULL] = UNSETTLED if may_be_foreground else IGNORED
        if not given and may_be_foreground:
            self._classes = {FULL: 1, 65535: 1} | self._classes
        self._classes |= dict.fromkeys(map(_plain, options.mask_ignore or ()), IGNORED)

    def knows(self, values: Iterable[int]) -> bool:
        return all(value in self._classes for value in values)

    def classes_of(self, values: Sequence[int]) -> list[int]:
        strange = [_spelled(value) for value in values if value not in self._classes]
        if not strange:
            return [self._classes[value] for value in values]
        known = some_of(list(map(_spelled, self._given))) if self._given else f"0 to {len(self._names) - 1}"
        remedy = "say what stands for each with --mask-values, or what does not count with --mask-ignore"
        if len(strange) > len(self._names) + 5:
            remedy = "if it was smoothed or resized, save it again with hard edges"
        raise UnreadableError(
            f"holds {some_of(strange)}, but the model's classes ({some_of(self._names)}) are {known}; {remedy}"
        )


def _plain(value: int) -> int:
    """Turn a grey colour into its level, as a mask is read."""
    level = value & 0xFF
    return level if value == COLOUR + level * 0x010101 else value


def _spelled(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def through_palette(indices: Array, palette: Array, meanings: MaskValues, is_stored: bool) -> Array:
    """Return what a mask with a palette (N, 3) means: its indices, greys (H, W), or colours (H, W, 3).

    Optimisers and GIF writers renumber the indices, and keep only the colours.
    """
    whole = np.pad(palette, ((0, max(int(indices.max()) + 1 - len(palette), 0)), (0, 0)))
    if meanings.by_colour:
        return np.asarray(whole[indices])
    if not palette.any():  # nobody gave it colours
        return indices
    # Only a file's palette is sure to cover every index that its maker uses.
    is_short = is_stored and len(palette) <= FULL
    greys = set(palette[:, 0].tolist()) if (palette == palette[:, :1]).all() else set()
    is_plain = greys <= {0, FULL}
    are_values = bool(greys) and meanings.knows(greys)
    if not meanings.by_number and (is_plain or not are_values):
        _refuse_unclear_palette(palette)
    if are_values and (is_short or not is_plain):
        return np.asarray(whole[:, 0][indices])
    colours = len(np.unique(palette, axis=0))
    if is_short and colours < meanings.count and not meanings.by_number:
        raise UnreadableError(
            f"has a palette of {colours} colours for {meanings.count} classes, so its indices may have been "
            "renumbered; give --mask-values each class's colour, or 0,1,... to go by its indices"
        )
    return indices


def _refuse_unclear_palette(palette: Array) -> None:
    """Refuse one colour before black: it is background by its index, and foreground by its look."""
    is_white = bool((palette[0] == FULL).all())
    if palette[0].any() and not (palette[1:2] if is_white else palette[1:]).any():
        first = "#" + palette[0].tobytes().hex()
        raise UnreadableError(
            f"has a palette that begins with {'white' if is_white else first}, which may be either class; give "
            f"--mask-values 0,1 to go by its indices, or --mask-values '#000000,{first}' to go by its colours"
        )
