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

`is_wrong` and `is_uncovered` are the only definitions of a failure: `evaluate` reports it, `calibrate` bounds it and
`audit` tests it. They use only the arrays' own operators, so that this package needs no NumPy. Their `truth` is (N, L):
an index into `predictions`, 0 or 1 for each label, a value for each output, or 1 for an outline that needs correction.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from mcdcli.errors import UsageError
from mcdcli.types import Array

Thresholds = tuple[tuple[str, float], ...]  # each a measure and its limit
BACKGROUNDS = ("background", "bg")


@dataclass(frozen=True)
class Task:
    """What a model's outputs mean, settled once for each run."""

    names: tuple[str, ...]  # the model's own classes (two for a binary model), labels or regression outputs
    positive: tuple[int, ...] = ()  # the classes that `--positive` sums
    has_variance: bool = False  # regression passes carry K variances after the K values
    reduced_labels: bool = False  # a segmenter never learnt its masks' 0, and its first class is their 1

    name: ClassVar[str]  # as --task spells it
    predicts_classes: ClassVar[bool] = True  # from probabilities; otherwise values, in their own units
    one_true_class: ClassVar[bool] = False  # an item's label is one of `predictions`
    has_positives: ClassVar[bool] = False  # an item is positive or negative, so it can be missed
    separate_outputs: ClassVar[bool] = False  # each output is an answer of its own, and they do not sum to 1
    lists_classes: ClassVar[bool] = False  # `prediction` holds any number of classes, separated by ";"
    has_cutoff: ClassVar[bool] = False  # an item's answers are probabilities compared with --cutoff
    per_pixel: ClassVar[bool] = False  # each pixel has a class, and an item's label is a mask or a verdict
    output_columns: ClassVar[tuple[str, ...]] = ("mean", "std")  # repeated for each output, as in `mean_NAME`

    def stored(self) -> dict[str, Any]:
        """Return the fields that records, states and policies hold. `stored_task` takes them back."""
        fields = {"task": self.name, **asdict(self)}
        return {name: each for name, each in fields.items() if each or name != "reduced_labels"}

    @property
    def predictions(self) -> tuple[str, ...]:
        """What the column `prediction` can hold."""
        return ("negative", "positive") if self.positive else self.names

    @property
    def has_background(self) -> bool:
        """Whether the first of a segmentation's `predictions` stands for nothing found."""
        return not self.reduced_labels or bool(self.positive) or self.names[0].casefold() in BACKGROUNDS

    @property
    def counted(self) -> tuple[bool, ...]:
        """Which of a segmentation's `predictions` are outlined, and count for Dice."""
        return (not self.has_background, *[True] * (len(self.predictions) - 1))

    @property
    def all_names(self) -> tuple[str, ...]:
        """What --refer-class or a label can name: the model's classes, and the two answers under --positive."""
        return self.names + self.predictions if self.positive else self.names

    @property
    def has_several_outputs(self) -> bool:
        """Whether a row has the column `target`, and `output_columns` for each output."""
        return False

    def name_at(self, text: str) -> str:
        """Return the class that a position from 0 stands for, or else the text itself.

        The text also stays wherever a number in a class's name could be meant.
        """
        positions = list(map(str, range(len(self.names))))
        moved = (name for name, at in zip(self.names, positions, strict=True) if name != at)
        if text not in positions or any(re.fullmatch(r"[-+]?\d+([.,]\d+)?", name) for name in moved):
            return text
        bearers = [name for name in self.names if int(text) in map(int, re.findall(r"\d{1,9}", name))]
        there = self.names[int(text)]
        return there if there in bearers or not bearers else text  # 1 may mean "grade 1", which stands at 0

    def classes_in(self, prediction: str) -> list[str]:
        """Return the classes that a cell of the column `prediction` names."""
        return list(filter(None, prediction.split(";") if self.lists_classes else [prediction]))

    def parse_prediction(self, prediction: str) -> list[int]:
        """Return a cell of the column `prediction` coded as a truth is. What no truth can be is -1."""
        return [self.predictions.index(prediction) if prediction in self.predictions else -1]

    # The default rule

    @classmethod
    def default_thresholds(cls, shifted: bool = False, has_areas: bool = False) -> Thresholds:
        """Return the rule that applies without --threshold. If it is empty, nothing is referred as uncertain.

        `shifted`: the cutoff is not 0.5. `has_areas`: the rows hold the areas of a segmentation.
        """
        return ("std", 0.1), ("borderline" if shifted and cls.has_cutoff else "least_confidence", 0.4)

    @property
    def default_measure(self) -> str:
        """The measure that `calibrate` keeps unless the labels show another to be better."""
        return "least_confidence"

    @property
    def one_pass_measure(self) -> str | None:
        """The uncertainty that a model has without dropout, if any. `evaluate` compares dropout with it."""
        return "least_confidence"

    # Valid values. Which flags apply at all follows from the attributes above: see settings/applicability.py.

    @classmethod
    def check_width(cls, width: int, has_positive: bool) -> None:
        """Refuse a model that gives this many scores for an item, if they do not suit the task."""

    def check_measure(self, measure: str, flag: str) -> None:
        """Refuse a measure that the task never has. `flag` is the one that named it."""

    def check_target(self, flags: Mapping[str, Any]) -> None:
        """Refuse values of `calibrate`'s flags that do not suit the task. Keys have underscores."""
        if flags["measure"] == "dice_spread" and not self.per_pixel:
            raise UsageError(f"A {self.name} task has no dice_spread; name another --measure.")
        if flags["measure"]:
            self.check_measure(flags["measure"], "--measure")
        if flags["coverage"] and self.one_true_class:
            for name in self.predictions:
                if ";" in name:
                    raise UsageError(
                        f"A ; separates the names in a set, and {name!r} holds one. Rename it with --classes."
                    )

    # Mistakes

    def is_wrong(self, predicted: Array, truth: Array, tolerance: Sequence[float] = ()) -> Array:
        """Return which of N answers (N, L) are mistakes, (N,). One wrong label or output makes an answer wrong."""
        wrong: Array = (predicted != truth).any(axis=1)
        return wrong

    def is_uncovered(self, region: Array, truth: Array) -> Array:
        """Return which truths lie outside their region, (N, L). Here that is a prediction set, (N, K) bool."""
        covered: Array = (region & (truth == range(region.shape[1]))).any(axis=1, keepdims=True)
        return ~covered
