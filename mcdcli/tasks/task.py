"""What every task has.

Ask a task what it is like, through these attributes, and never compare its name. They belong to the class, so where
only a name is known, `TASKS[name].predicts_classes` works too. Code that is about one task alone uses `isinstance`.

                      binary  multiclass  multilabel  regression  segmentation
    predicts_classes    x         x           x                        x
    one_true_class      x         x
    has_positives       x
    separate_outputs                          x           x
    lists_classes                             x                        x
    has_cutoff          x                     x
    per_pixel                                                          x
"""

import re
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

Thresholds = tuple[tuple[str, float], ...]  # each a measure and its limit


@dataclass(frozen=True)
class Task:
    """What a model's outputs mean, settled once for each run."""

    names: tuple[str, ...]  # the model's own classes (two for a binary model), labels or regression outputs
    positive: tuple[int, ...] = ()  # the classes that `--positive` sums
    has_variance: bool = False  # regression passes carry K variances after the K values

    name: ClassVar[str]  # as --task spells it
    predicts_classes: ClassVar[bool] = True  # from probabilities; otherwise values, in their own units
    one_true_class: ClassVar[bool] = False  # an item's label is one of `predictions`
    has_positives: ClassVar[bool] = False  # an item is positive or negative, so it can be missed
    separate_outputs: ClassVar[bool] = False  # each output is an answer of its own, and they do not sum to 1
    lists_classes: ClassVar[bool] = False  # `prediction` holds any number of classes, separated by ";"
    has_cutoff: ClassVar[bool] = False  # an item's answers are probabilities compared with --cutoff
    per_pixel: ClassVar[bool] = False  # each pixel has a class, and an item's label is a mask or a verdict

    def stored(self) -> dict[str, Any]:
        """Give the fields that records, states and policies hold. `stored_task` takes them back."""
        return {"task": self.name, **asdict(self)}

    @property
    def predictions(self) -> tuple[str, ...]:
        """What the column `prediction` can hold."""
        return ("negative", "positive") if self.positive else self.names

    def classes_in(self, prediction: str) -> list[str]:
        """Return the classes that a cell of the column `prediction` names."""
        return list(filter(None, prediction.split(";") if self.lists_classes else [prediction]))

    @classmethod
    def default_thresholds(cls, shifted: bool = False, has_areas: bool = False) -> Thresholds:
        """Return the rule that applies without --threshold. If it is empty, nothing is referred as uncertain.

        `shifted`: the cutoff is not 0.5. `has_areas`: the rows hold the areas of a segmentation.
        """
        return ("std", 0.1), ("borderline" if shifted and cls.has_cutoff else "least_confidence", 0.4)

    def name_at(self, text: str) -> str:
        """The class at a position from 0. Any other text stays, as does all where a number names another place."""
        positions = list(map(str, range(len(self.names))))
        moved = (name for name, at in zip(self.names, positions, strict=True) if name != at)
        if text not in positions or any(re.fullmatch(r"[-+]?\d+([.,]\d+)?", name) for name in moved):
            return text
        bearers = [name for name in self.names if int(text) in map(int, re.findall(r"\d{1,9}", name))]
        there = self.names[int(text)]
        return there if there in bearers or not bearers else text  # 1 may mean "grade 1", which stands at 0
