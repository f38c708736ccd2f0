"""Two classes, or the classes of --positive against the rest."""

from mcdcli.errors import UsageError
from mcdcli.tasks.task import Task


class Binary(Task):
    name = "binary"
    one_true_class = True
    has_positives = True
    has_cutoff = True

    @classmethod
    def check_width(cls, width: int, has_positive: bool) -> None:
        if width > 2 and not has_positive:
            raise UsageError(
                f"The model has {width} classes, so --task binary needs --positive A,B to say which are positive."
            )
