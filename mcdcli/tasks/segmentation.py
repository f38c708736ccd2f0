"""One class for each pixel."""

from collections.abc import Sequence

from mcdcli.tasks.task import Task, Thresholds
from mcdcli.types import Array


class Segmentation(Task):
    name = "segmentation"
    lists_classes = True
    per_pixel = True

    @classmethod
    def default_thresholds(cls, shifted: bool = False, has_areas: bool = False) -> Thresholds:
        return (("dice_spread", 0.1),) if has_areas else super().default_thresholds()

    def is_wrong(self, predicted: Array, truth: Array, tolerance: Sequence[float] = ()) -> Array:
        """Return which outlines need correction. The truth is that verdict already: a reviewer's, or a mask's."""
        wrong: Array = truth[:, 0] == 1
        return wrong
