"""Two classes, or the classes of --positive against the rest."""

from mcdcli.tasks.task import Task


class Binary(Task):
    name = "binary"
    one_true_class = True
    has_positives = True
    has_cutoff = True
