"""Whether `adapt` could learn from a run's labels, for the commands that suggest it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mcdcli.labels.scored_run import ScoredRun
from mcdcli.models.network import Network
from mcdcli.settings import Settings
from mcdcli.settings.commands import unused_name
from mcdcli.tasks import Task

FEWEST = 20  # bundles to learn from
USUAL_SET_ASIDE = 0.5


@dataclass(frozen=True)
class Adapting:
    networks: Sequence[Network]
    task: Task
    settings: Settings
    labelled: int  # items, or cases
    drawn: int  # how many of those were drawn at random
    group_column: str | None  # of the input table, if only --group keeps it from being a feature

    @property
    def bar(self) -> str | None:
        """Name what `adapt` does not take, if the model is such."""
        if self.task.per_pixel:
            return "a segmentation"
        if len(self.networks) > 1:
            return "an ensemble"
        return None if self.networks[0].exports else "a model that does not export to ONNX"

    @property
    def is_possible(self) -> bool:
        return not self.bar and self.labelled - math.ceil(USUAL_SET_ASIDE * self.drawn) >= FEWEST

    @property
    def flags(self) -> dict[str, Any]:
        """The flags that it needs beside the run's own. It has no --group to set that column aside."""
        spared = {"ignore_columns": [*self.settings.ignore_columns, self.group_column]}
        return (spared if self.group_column else {}) | {"output": unused_name("adapted", ".onnx", ".toml")}


def spared_column(group: str | None, run: ScoredRun) -> str | None:
    """Return the column of --group, if it is one of a table of features and no feature itself."""
    return group if group in run.kept and group not in run.resolved.get("features", [group]) else None
