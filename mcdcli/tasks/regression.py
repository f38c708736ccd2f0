"""One or more values an item."""

from mcdcli.tasks.task import Task, Thresholds


class Regression(Task):
    name = "regression"
    predicts_classes = False
    separate_outputs = True

    @classmethod
    def default_thresholds(cls, shifted: bool = False, has_areas: bool = False) -> Thresholds:
        return ()  # no limit suits every unit
