"""One class a task. They load without NumPy, since --help and a run with nothing new need them."""

from collections.abc import Mapping
from typing import Any

from mcdcli.tasks.binary import Binary
from mcdcli.tasks.multiclass import Multiclass
from mcdcli.tasks.multilabel import Multilabel
from mcdcli.tasks.regression import Regression
from mcdcli.tasks.segmentation import Segmentation
from mcdcli.tasks.task import Task

__all__ = ["TASKS", "Binary", "Multiclass", "Multilabel", "Regression", "Segmentation", "Task", "stored_task"]

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Binary, Multiclass, Regression, Multilabel, Segmentation)
}


def stored_task(stored: Mapping[str, Any]) -> Task:
    """Rebuild a task from `Task.stored`, as JSON or TOML gives that back."""
    names, positive = tuple(stored["names"]), tuple(stored.get("positive", ()))
    switches = (stored.get(name, False) for name in ("has_variance", "reduced_labels"))
    return TASKS[stored["task"]](names, positive, *switches)
