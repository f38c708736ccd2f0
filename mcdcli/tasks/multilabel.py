"""Several labels, each a decision of its own."""

from mcdcli.tasks.task import Task


class Multilabel(Task):
    name = "multilabel"
