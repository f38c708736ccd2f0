"""One class an item, out of three or more."""

from mcdcli.errors import UsageError
from mcdcli.tasks.task import Task


class Multiclass(Task):
    name = "multiclass"
    one_true_class = True

    @classmethod
    def check_width(cls, width: int, has_positive: bool) -> None:
        if width == 1:
            raise UsageError(
                "The model has one output, so it is not multiclass; use --task binary or regression."
            )
