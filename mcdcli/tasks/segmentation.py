"""One class for each pixel."""

from mcdcli.tasks.task import Task


class Segmentation(Task):
    name = "segmentation"
