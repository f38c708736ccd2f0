"""One or more values an item."""

from mcdcli.tasks.task import Task


class Regression(Task):
    name = "regression"
