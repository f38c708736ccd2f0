"""One class for each pixel."""

from mcdcli.tasks.task import Task, Thresholds


class Segmentation(Task):
    name = "segmentation"
    lists_classes = True
    per_pixel = True

    @classmethod
    def default_thresholds(cls, shifted: bool = False, has_areas: bool = False) -> Thresholds:
        return (("dice_spread", 0.1),) if has_areas else super().default_thresholds()
