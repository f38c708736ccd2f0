"""What must be known of a model to check its metadata. A state file or a policy spares loading it."""

from dataclasses import dataclass
from pathlib import Path

from mcdcli.models.files import is_exported
from mcdcli.models.naming import class_names
from mcdcli.settings import Settings
from mcdcli.tasks import Multilabel, Task
from mcdcli.types import InputSpec


@dataclass(frozen=True)
class ModelFacts:
    specs: tuple[
        InputSpec, ...
    ] = ()  # empty for a folder or weights, which are exported to suit the settings
    task: str | None = None  # what the run comes to without declarations, where that is known
    names: tuple[str, ...] = ()  # likewise
    columns: int | None = None  # of the scores
    fixes_size: bool = False

    @property
    def takes_levels(self) -> bool:
        """Whether the one input takes whole numbers, which can only be unscaled pixels."""
        return len(self.specs) == 1 and "int" in self.specs[0].dtype

    def has_room_for(self, count: int) -> bool:
        return self.columns in (None, count) or (self.columns, count) == (1, 2)

    def takes_size(self, size: tuple[int, int]) -> bool:
        shapes = [each.shape for each in self.specs if self.fixes_size and len(each.shape or ()) == 3]
        sides = [part for shape in shapes if shape for part in (shape[1:], shape[:2])]
        return not sides or any(
            all(a in (None, b) for a, b in zip(each, size, strict=True)) for each in sides
        )


def stored_facts(specs: tuple[InputSpec, ...], task: Task) -> ModelFacts:
    return ModelFacts(specs, task.name, task.names, len(task.names))


def facts_of(model: Path, settings: Settings) -> ModelFacts:
    if is_exported(model):
        return ModelFacts()
    from mcdcli.models.network import open_on_cpu

    description = open_on_cpu(model, settings).description
    shape = description.scores.shape
    columns = shape[1] if shape and len(shape) == 2 and not settings.variance_head else None
    names = class_names(description.namings, columns, max(columns, 2)) if columns else ()
    task = Multilabel.name if description.final_activation == "sigmoid" and columns != 1 else None
    return ModelFacts(description.inputs, task, names, columns, description.format != "torchscript")
