"""One class an item, out of three or more."""

from mcdcli.tasks.task import Task


class Multiclass(Task):
    name = "multiclass"
    one_true_class = True
