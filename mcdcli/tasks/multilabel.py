"""Several labels, each a decision of its own."""

from mcdcli.tasks.task import Task


class Multilabel(Task):
    name = "multilabel"
    separate_outputs = True
    lists_classes = True
    has_cutoff = True
