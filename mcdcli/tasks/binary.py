"""Two classes, or the classes of --positive against the rest."""

from mcdcli.tasks.task import Task


class Binary(Task):
    name = "binary"
