"""Which class a mask's value stands for."""

from collections.abc import Iterable, Sequence

from mcdcli.errors import UnreadableError, UsageError
from mcdcli.labels.segmentation.options import COLOUR, MaskOptions
from mcdcli.labels.values import some_of
from mcdcli.tasks import Task

FULL = 255  # the foreground of a mask in black and white, and what an index mask wants ignored
IGNORED, UNSETTLED = -1, -2


class Coding:
    """Classes are places in `Task.predictions`. Only all the masks together can settle what FULL means."""

    def __init__(self, options: MaskOptions, readout: Task) -> None:
        given, names = options.mask_values, readout.names
        if given and (len(given) != len(names) or len(set(map(_plain, given))) < len(given)):
            raise UsageError(
                f"--mask-values takes a value of its own for each of the model's {len(names)} classes "
                f"({some_of(names, 12)}). Name those that do not count with --mask-ignore."
            )
        self._names, self._given, self.count = names, given, len(names)
        self.by_colour = any(each >= COLOUR for each in (*given, *(options.mask_ignore or ())))
        self.by_number = bool(given) and not self.by_colour
        self._classes = {
            _plain(value): int(at in readout.positive) if readout.positive else at
            for at, value in enumerate(given or range(len(names)))
        }
        self.may_be_foreground = may_be_foreground = (
            len(readout.predictions) == 2 and 0 not in readout.positive
        )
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
    """A grey is its level, as a mask is read."""
    level = value & 0xFF
    return level if value == COLOUR + level * 0x010101 else value


def _spelled(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)
