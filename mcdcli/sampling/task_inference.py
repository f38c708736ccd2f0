"""Decide, once for each model, which task it has and what kind of values it gives."""

import math
from collections.abc import Callable

import numpy as np

from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.encoding.pixels import spelled
from mcdcli.models.description import UNCLEAR, Description, Plan, is_window
from mcdcli.models.messages import detector_refusal
from mcdcli.models.naming import class_names, numbered_names, refuse_unknown_labels
from mcdcli.sampling.decoder import OutputDecoder
from mcdcli.settings import Settings
from mcdcli.settings.applicability import check_task
from mcdcli.settings.options import flag_of
from mcdcli.settings.values import suggestion
from mcdcli.tasks import TASKS, Binary, Multiclass, Multilabel, Regression, Segmentation, Task
from mcdcli.tasks.regression import implies_regression
from mcdcli.types import Array, Shape

_FAR_FROM_ZERO = 5


class AmbiguousTaskError(UsageError):
    """The graph does not say what its output means."""

    def __init__(self, message: str, flag: str) -> None:
        super().__init__(message)
        self.flag = flag  # the one that settles it


def infer_decoder(
    description: Description, plan: Plan, item_shape: Shape, settings: Settings
) -> OutputDecoder:
    """Decide the task and the kind of output, from the settings where they say and otherwise from the graph."""
    stated: type[Task] | None = None
    if settings.task:
        stated = TASKS[settings.task]
    elif implies_regression(settings):
        stated = Regression
    shape, classes_first = _output_shape(plan.output_shape, item_shape, stated)
    width = shape[-1]
    if stated is None or stated.predicts_classes:
        _refuse_reordered(description.scores.order, width)
    activation = _final_activation(description, plan, stated, settings)
    assumed = stated is None and activation is None and settings.output_kind is None
    if assumed and width == 1:
        remedy = "--task segmentation" if len(shape) > 1 else "--task binary or --task regression"
        raise AmbiguousTaskError(
            f"The model's one raw output could be a logit or a value; add {remedy}.", "--task TASK"
        )
    task_type = _task_type(stated, activation, shape)
    names: tuple[str, ...] = ()
    if not settings.classes and not settings.variance_head:
        names = _model_classes(description, task_type, width)
    task = make_task(task_type, width, settings, names)
    kind = _output_kind(activation, settings) if task.predicts_classes else "values"
    adds_up = plan.measured_activation != "neither" or description.quantised or kind == "logits"
    if issubclass(task_type, Multiclass) and not adds_up:
        raise UsageError(
            f"The model's {width} outputs are taken as {kind}, but do not add up to 1 as the classes of one "
            "task must; use --task multilabel, or check --output-kind."
        )
    runs = _noise_runs(plan.output_shape) if task.has_variance else 1
    is_classifier = bool(names) or len(shape) > 1 or _looks_like_classifier(description, item_shape, settings)
    return OutputDecoder(task, kind, assumed, shape, classes_first, runs, assumed and not is_classifier)


def make_task(
    task_type: type[Task], width: int, settings: Settings, model_names: tuple[str, ...] = ()
) -> Task:
    """Check the settings against a task and the number of values per item (or per pixel), and build it."""
    check_task(settings, task_type)
    task_type.check_width(width, bool(settings.positive))
    if not task_type.predicts_classes:
        names = _names(_value_count(width, settings), settings, model_names)
        return task_type(names, (), bool(settings.variance_head))
    names = _names(_class_count(task_type, width), settings, model_names)
    named = dict.fromkeys(map(task_type(names).name_at, settings.positive))
    positive = tuple(class_index(name, names, "--positive") for name in named)
    if len(positive) == len(names):
        raise UsageError("--positive names every class; leave at least one negative.")
    if issubclass(task_type, Multiclass) and (positive or width == 2):
        return Binary(names, positive)
    policy = settings.policy
    is_reduced = policy.readout.get("reduced_labels", False) if policy else settings.reduced_labels
    return task_type(names, positive, reduced_labels=task_type.per_pixel and width > 1 and is_reduced)


def class_index(name: str, names: tuple[str, ...], flag: str) -> int:
    """Return the place of a class that a flag names, or refuse the name."""
    if name not in names:
        known = (
            ", ".join(names) if len(names) <= 12 else f"{suggestion(name, names)} and {len(names) - 1} more"
        )
        raise UsageError(f"{flag} names {name!r}, but the classes are {known}. --classes sets their names.")
    return names.index(name)


def check_assumption(decoder: OutputDecoder, trial: Callable[[], Array], settings: Settings) -> None:
    """Refuse to take outputs for logits where they may be a regression's. `trial` gives those of a few items.

    Training leaves a classifier's logits around zero, since only their differences count.
    """
    if not decoder.may_be_values:
        if len(decoder.shape) > 1 or _names_a_class(settings):
            return
        outputs = trial().reshape(-1, decoder.shape[0]).astype(np.float64)
        with np.errstate(invalid="ignore"):
            least = np.maximum(_FAR_FROM_ZERO, 0.4 * np.ptp(outputs, axis=1))
            if not (np.abs(outputs.mean(axis=1)) > least).all():
                return
    raise AmbiguousTaskError(
        f"The model's {decoder.shape[-1]} outputs could be class logits or a regression's values; add "
        "--task multiclass or --task regression.",
        "--task TASK",
    )


def _final_activation(
    description: Description, plan: Plan, stated: type[Task] | None, settings: Settings
) -> str | None:
    """Return the softmax or sigmoid that the model ends in, if any."""
    # Labels that happen to exclude each other also add up to 1, so a sigmoid in the graph wins.
    if description.final_activation not in (None, UNCLEAR):
        return description.final_activation
    if plan.measured_activation in ("softmax", "log-softmax"):
        return plan.measured_activation
    may_be_classes = stated is None or stated.predicts_classes
    if description.final_activation == UNCLEAR and may_be_classes and settings.output_kind is None:
        raise AmbiguousTaskError(
            "The model does more arithmetic after a softmax or sigmoid, so mcdcli cannot tell what it gives; "
            "add --output-kind probabilities or logits, or --task regression.",
            "--output-kind KIND",
        )
    return None


def _task_type(stated: type[Task] | None, activation: str | None, shape: Shape) -> type[Task]:
    """Return the stated task, or else the one that the output's shape and activation suggest."""
    width, per_pixel = shape[-1], len(shape) > 1
    has_sigmoids = width > 1 and activation in ("sigmoid", "log-sigmoid")
    if stated:
        task_type = stated
    elif per_pixel:
        task_type = Segmentation
    elif has_sigmoids:
        task_type = Multilabel
    else:
        task_type = Binary if width == 1 else Multiclass
    if has_sigmoids and issubclass(task_type, Multiclass | Segmentation):
        remedy = "export one channel, or the logits" if per_pixel else "use --task multilabel"
        raise UsageError(
            f"The model ends in {width} separate sigmoids, which do not add up to 1 as the classes of a "
            f"{task_type.name} task must; {remedy}."
        )
    return task_type


def _model_classes(description: Description, task_type: type[Task], width: int) -> tuple[str, ...]:
    """Return the class names that the graph holds, if any."""
    names = class_names(description.namings, width, _class_count(task_type, width))
    if not names and not task_type.separate_outputs:
        refuse_unknown_labels(description.namings)
    return names


def _class_count(task_type: type[Task], width: int) -> int:
    return width if task_type.separate_outputs else max(width, 2)


def _value_count(width: int, settings: Settings) -> int:
    """Return how many of a regression's outputs are values, and not their noise."""
    if settings.variance_head and width % 2:
        raise UsageError(
            f"--variance-head needs a noise estimate for each value, but the model gives {width} per item."
        )
    count = width // 2 if settings.variance_head else width
    for name in ("target_mean", "target_std", "tau", "noise_std"):
        if len(getattr(settings, name)) not in (0, 1, count):
            raise UsageError(f"{flag_of(name)} takes one value, or one for each of {count} outputs.")
    return count


def _names(count: int, settings: Settings, model_names: tuple[str, ...]) -> tuple[str, ...]:
    if settings.classes and len(settings.classes) != count:
        if settings.origin("classes") == "model":
            raise UsageError(
                f"{len(settings.classes)} class names are declared with the model, but it needs {count}. Give "
                "the right ones with --classes, or add --declared ignore."
            )
        raise UsageError(
            f"--classes gives {len(settings.classes)} names, but the model needs {count}. "
            "List them in the model's order, or name a file with one a line."
        )
    return settings.classes or model_names or numbered_names(count)


def _looks_like_classifier(description: Description, item_shape: Shape, settings: Settings) -> bool:
    """Tell whether the model takes pictures, or anything speaks of its classes or logits."""
    if settings.pixels or settings.size or (len(item_shape) > 2 and not is_window(item_shape)):
        return True
    return bool(settings.classes) or _names_a_class(settings) or "logit" in description.chosen[0].casefold()


def _names_a_class(settings: Settings) -> bool:
    return bool(settings.positive or settings.refer_class)


def _refuse_reordered(order: str | None, width: int) -> None:
    if order == "sorted" or (order == "largest" and width == 1):
        scores = "sorted scores" if order == "sorted" else "largest score"
        raise McdcliError(
            f"The model gives only its {scores}, which may be another class's "
            "in each pass; export it with the scores of all classes, in a fixed order."
        )


def _noise_runs(output: Shape) -> int:
    """Return how often values and their noise alternate in the flattened output.

    The noise is the second half of the one axis of length 2, or else of the only axis that has halves.
    """
    even = [axis for axis, size in enumerate(output) if size % 2 == 0]
    axes = [axis for axis in even if output[axis] == 2] or even
    if len(axes) != 1:
        raise UsageError(
            f"The model gives {spelled(output)} per item, so --variance-head cannot tell along which "
            "axis the noise lies; export the values and the noise as two outputs."
        )
    if axes[0] != even[-1]:
        warn(
            f"Of the model's {spelled(output)} per item, --variance-head takes the second part along "
            "the axis of length 2 as the noise. If it lies along the last axis, export it as a second output."
        )
    return math.prod(output[: axes[0]])


def _output_kind(activation: str | None, settings: Settings) -> str:
    """Return what a classifier gives, and refuse an --output-kind that its activation contradicts."""
    if activation is None:
        return settings.output_kind or "logits"
    kind = "log-probabilities" if activation.startswith("log-") else "probabilities"
    are_valid_logits = activation == "log-softmax" and settings.output_kind == "logits"
    if settings.output_kind not in (None, kind) and not are_valid_logits:
        raise UsageError(f"The model ends in a {activation}, so it gives {kind}; remove --output-kind.")
    return kind


def _output_shape(output: Shape, item: Shape, stated: type[Task] | None) -> tuple[Shape, bool]:
    """Return (K,) or (H, W, K), and whether the model gives (K, H, W)."""
    if stated and stated.per_pixel:
        return _pixel_shape(output, item, is_stated=True)
    if (stated and stated.separate_outputs) or sum(size > 1 for size in output) < 2:
        return (math.prod(output),), False
    found = _pixel_shape(output, item, is_stated=False)
    if stated:
        raise UsageError(
            f"The model gives scores for each pixel, so --task {stated.name} should be segmentation."
        )
    return found


def _pixel_shape(output: Shape, item: Shape, is_stated: bool) -> tuple[Shape, bool]:
    """Return (H, W, K), and whether the model puts K first. Refuse an output that is no grid of pixels."""
    image = (item[:2] if item[-1] <= 4 < item[0] else item[1:]) if len(item) == 3 else item
    options = [((*output, 1), False)] if len(output) == 2 else []
    if len(output) == 3:
        options = [((*output[1:], output[0]), True), (output, False)]
    words = f"an output of {spelled(output)} per item"
    if options and len(image) == 2:
        # The best reading is the one whose height and width are nearest to the image's.
        shape, first = min(options, key=lambda each: _distance(each[0], image))
        if is_stated or _distance(shape, image) <= (math.log(8) if len(output) == 3 else 0):
            return shape, first
    if is_stated:
        raise UsageError(f"--task segmentation needs scores for each pixel, but the model has {words}.")
    if len(item) == 3:
        raise detector_refusal(words)
    raise McdcliError(
        f"The model has {words}; to score each value add --task regression or --task multilabel."
    )


def _distance(shape: Shape, image: Shape) -> float:
    return max(abs(math.log(a / b)) for a, b in zip(shape[:2], image, strict=True))
