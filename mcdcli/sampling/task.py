"""Decide, once per model, what its output means."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.models.choices import detector_refusal
from mcdcli.models.description import UNCLEAR, Description, Plan, is_window
from mcdcli.models.naming import class_names, refuse_untold_labels
from mcdcli.records import Array, Shape
from mcdcli.sampling.readout import Meaning, make_readout
from mcdcli.settings import Settings

_FAR_FROM_ZERO = 5


class AmbiguousTaskError(UsageError):
    """The graph does not say what its output means."""

    def __init__(self, message: str, flag: str = "") -> None:
        super().__init__(message)
        self.flag = flag  # the one that settles it


def meaning_of(description: Description, plan: Plan, item_shape: Shape, settings: Settings) -> Meaning:
    squash = description.squash
    # Labels that happen to exclude each other also add up to 1, so a sigmoid in the graph wins.
    if squash in (None, UNCLEAR) and plan.measured_squash in ("softmax", "log-softmax"):
        squash = plan.measured_squash
    task = settings.task
    if (
        settings.tau
        or settings.noise_std
        or settings.variance_head
        or settings.target_mean
        or settings.target_std
    ):
        task = task or "regression"
    shape: Shape = (math.prod(plan.output_shape),)
    classes_first = False
    if task == "segmentation" or (task not in ("regression", "multilabel") and _is_grid(plan.output_shape)):
        shape, classes_first = _pixel_shape(plan.output_shape, item_shape, task)
        if task not in (None, "segmentation"):
            raise UsageError(
                f"The model gives scores for each pixel, so --task {task} should be segmentation."
            )
    width = shape[-1]
    if task != "regression":
        _refuse_reordered(description.scores.order, width)
    if squash == UNCLEAR and task != "regression" and settings.output_kind is None:
        raise AmbiguousTaskError(
            "The model does more arithmetic after a softmax or sigmoid, so mcdcli cannot tell what it gives; "
            "add --output-kind probabilities or logits, or --task regression.",
            "--output-kind KIND",
        )
    squash = None if squash == UNCLEAR else squash
    unknown = squash is None and settings.output_kind is None
    if task is None and width == 1 and unknown:
        raise AmbiguousTaskError(
            "The model's one unsquashed output could be a logit or a value; add "
            + ("--task segmentation." if len(shape) > 1 else "--task binary or --task regression."),
            "--task TASK",
        )
    independent = width > 1 and squash in ("sigmoid", "log-sigmoid")
    assumed = task is None and unknown
    task = task or ("segmentation" if len(shape) > 1 else "multilabel" if independent else "multiclass")
    if independent and task in ("multiclass", "segmentation"):
        raise UsageError(
            f"The model ends in {width} separate sigmoids, which do not add up to 1 as the classes of a {task} "
            f"task must; {'use --task multilabel' if len(shape) == 1 else 'export one channel, or the logits'}."
        )
    classes = width if task in ("regression", "multilabel") else max(width, 2)
    unnamed = not settings.variance_head and not settings.classes
    if unnamed and (names := class_names(description.namings, width, classes)):
        settings = replace(settings, classes=names)
    elif unnamed and task not in ("regression", "multilabel"):
        refuse_untold_labels(description.namings)
    readout = make_readout(
        "binary" if task == "multiclass" and not settings.task and width == 1 else task, width, settings
    )
    kind = "values" if task == "regression" else _kind(squash, settings)
    adds_up = plan.measured_squash != "neither" or description.quantised or kind in ("logits", "values")
    if task == "multiclass" and width > 1 and not adds_up:
        raise UsageError(
            f"The model's {width} outputs are taken as {kind}, but do not add up to 1 as the classes of one "
            "task must; use --task multilabel, or check --output-kind."
        )
    runs = _noise_runs(plan.output_shape) if readout.has_variance else 1
    pictures = bool(settings.pixels or settings.size) or (len(item_shape) > 2 and not is_window(item_shape))
    is_named = settings.classes or _names_a_class(settings) or "logit" in description.chosen[0].casefold()
    may_be_values = assumed and len(shape) == 1 and not pictures and not is_named
    return Meaning(readout, kind, assumed, shape, classes_first, runs, may_be_values)


def check_assumption(meaning: Meaning, trial: Callable[[], Array], settings: Settings) -> None:
    """Refuse to take outputs for logits where they may be a regression's. `trial` gives those of a few items.

    Training leaves a classifier's logits around zero, since only their differences count.
    """
    if not meaning.may_be_values:
        if len(meaning.shape) > 1 or _names_a_class(settings):
            return
        outputs = trial().reshape(-1, meaning.shape[0]).astype(np.float64)
        with np.errstate(invalid="ignore"):
            least = np.maximum(_FAR_FROM_ZERO, 0.4 * np.ptp(outputs, axis=1))
            if not (np.abs(outputs.mean(axis=1)) > least).all():
                return
    raise AmbiguousTaskError(
        f"The model's {meaning.shape[-1]} outputs could be class logits or a regression's values; add "
        "--task multiclass or --task regression.",
        "--task TASK",
    )


def _names_a_class(settings: Settings) -> bool:
    return bool(settings.positive or settings.refer_class)


def _refuse_reordered(order: str | None, width: int) -> None:
    if order == "sorted" or (order == "largest" and width == 1):
        raise McdcliError(
            f"The model gives only its {order} score{'s' * (order == 'sorted')}, which may be another class's "
            "in each pass; export it with the scores of all classes, in a fixed order."
        )


def _noise_runs(output: Shape) -> int:
    """The noise is the second half of the one axis of length 2, or else of the only axis that has halves."""
    even = [axis for axis, size in enumerate(output) if size % 2 == 0]
    axes = [axis for axis in even if output[axis] == 2] or even
    if len(axes) != 1:
        raise UsageError(
            f"The model gives {'x'.join(map(str, output))} per item, so --variance-head cannot tell along which "
            "axis the noise lies; export the values and the noise as two outputs."
        )
    if axes[0] != even[-1]:
        warn(
            f"Of the model's {'x'.join(map(str, output))} per item, --variance-head takes the second part along "
            "the axis of length 2 as the noise. If it lies along the last axis, export it as a second output."
        )
    return math.prod(output[: axes[0]])


def _kind(squash: str | None, settings: Settings) -> str:
    if squash is None:
        return settings.output_kind or "logits"
    kind = "log-probabilities" if squash.startswith("log-") else "probabilities"
    # Log-probabilities over classes are valid logits.
    if settings.output_kind not in (None, kind) and (settings.output_kind, squash) != (
        "logits",
        "log-softmax",
    ):
        raise UsageError(f"The model ends in a {squash}, so it gives {kind}; remove --output-kind.")
    return kind


def _is_grid(shape: Shape) -> bool:
    return sum(size > 1 for size in shape) > 1


def _pixel_shape(output: Shape, item: Shape, task: str | None) -> tuple[Shape, bool]:
    """(H, W, K), and whether the model puts K first."""
    image = (item[:2] if item[-1] <= 4 < item[0] else item[1:]) if len(item) == 3 else item
    options = [((*output, 1), False)] if len(output) == 2 else []
    if len(output) == 3:
        options = [((*output[1:], output[0]), True), (output, False)]
    words = f"an output of {'x'.join(map(str, output)) or 1} per item"
    if options and len(image) == 2:
        # The best reading is the one whose height and width are nearest to the image's.
        shape, first = min(options, key=lambda each: _distance(each[0], image))
        if task == "segmentation" or _distance(shape, image) <= (math.log(8) if len(output) == 3 else 0):
            return shape, first
    if task == "segmentation":
        raise UsageError(f"--task segmentation needs scores for each pixel, but the model has {words}.")
    if len(item) == 3:
        raise detector_refusal(words)
    raise McdcliError(
        f"The model has {words}; to score each value add --task regression or --task multilabel."
    )


def _distance(shape: Shape, image: Shape) -> float:
    return max(abs(math.log(a / b)) for a, b in zip(shape[:2], image, strict=True))
