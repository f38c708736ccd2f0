"""From a network's raw outputs to probabilities, or to values in original units."""

import math
from dataclasses import dataclass

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.records import Array, Shape
from mcdcli.settings import Settings
from mcdcli.settings.options import flag_of
from mcdcli.settings.values import suggestion
from mcdcli.tasks import TASKS, Regression, Task

_REGRESSION_ONLY = ("target_mean", "target_std", "tau", "noise_std", "variance_head")
_SLACK = 1e-3  # a probability may leave 0..1 by rounding, in half precision or after quantisation


@dataclass(frozen=True)
class Meaning:
    readout: Task
    kind: str  # logits, probabilities, log-probabilities, or for regression values
    assumed: bool  # nothing said that the outputs are class logits
    shape: Shape  # per item: (K,), or (H, W, K)
    classes_first: bool  # the model gives (K, H, W)
    noise_runs: int = 1  # how often a run of values and a run of their noise follow each other in the output
    may_be_values: bool = False  # a table model that nothing shows to be a classifier

    def read(self, raw: Array, settings: Settings) -> Array:
        """(C, B, values per item) -> (C, B, *shape) probabilities or values."""
        if self.noise_runs > 1:
            run = self.shape[0] // (2 * self.noise_runs)
            raw = raw.reshape(*raw.shape[:2], self.noise_runs, 2, run).swapaxes(2, 3)
        if self.classes_first:
            raw = raw.reshape(*raw.shape[:2], self.shape[-1], math.prod(self.shape[:-1])).swapaxes(2, 3)
        return interpret(raw.reshape(*raw.shape[:2], *self.shape), self.kind, self.readout, settings)


def make_readout(task: str, width: int, settings: Settings) -> Task:
    """Check the settings against a task and the number of values per item (or per pixel)."""
    _check_flags_suit(task, settings)
    if task == "regression":
        return _regression_readout(width, settings)
    if task == "binary" and width > 2 and not settings.positive:
        raise UsageError(
            f"The model has {width} classes, so --task binary needs --positive A,B to say which are positive."
        )
    if task == "multiclass" and width == 1:
        raise UsageError(
            "The model has one output, so it is not multiclass; use --task binary or regression."
        )
    names = _names(width if task == "multilabel" else max(width, 2), settings)
    named = dict.fromkeys(map(TASKS[task](names).name_at, settings.positive))
    positive = tuple(class_index(name, names, "--positive") for name in named)
    if len(positive) == len(names):
        raise UsageError("--positive names every class; leave at least one negative.")
    if task in ("binary", "multiclass"):
        task = "binary" if positive or width <= 2 else "multiclass"
    return TASKS[task](names, positive)


def class_index(name: str, names: tuple[str, ...], flag: str) -> int:
    if name not in names:
        known = (
            ", ".join(names) if len(names) <= 12 else f"{suggestion(name, names)} and {len(names) - 1} more"
        )
        raise UsageError(f"{flag} names {name!r}, but the classes are {known}. --classes sets their names.")
    return names.index(name)


def _check_flags_suit(task: str, settings: Settings) -> None:
    unsuited = ["positive", "refer_class"] if task == "regression" else list(_REGRESSION_ONLY)
    unsuited += ["positive"] if task == "multilabel" else []
    unsuited += ["maps"] if task != "segmentation" else []
    for name in unsuited:
        if getattr(settings, name):
            raise UsageError(f"{flag_of(name)} does not apply to a {task} task; remove it, or set --task.")


def _names(count: int, settings: Settings) -> tuple[str, ...]:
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
    return settings.classes or tuple(map(str, range(count)))


def _regression_readout(width: int, settings: Settings) -> Task:
    if settings.variance_head and width % 2:
        raise UsageError(
            f"--variance-head needs a noise estimate for each value, but the model gives {width} per item."
        )
    count = width // 2 if settings.variance_head else width
    for name in _REGRESSION_ONLY[:4]:
        if len(getattr(settings, name)) not in (0, 1, count):
            raise UsageError(f"{flag_of(name)} takes one value, or one for each of {count} outputs.")
    return Regression(_names(count, settings), has_variance=bool(settings.variance_head))


def interpret(raw: Array, kind: str, readout: Task, settings: Settings) -> Array:
    """Raw outputs (..., K) of a kind -> float64 (..., K). What is no probability becomes NaN."""
    with np.errstate(all="ignore"):
        if kind == "logits" and readout.name != "regression":
            return _squash(raw if raw.dtype == np.float32 else raw.astype(np.float64), readout)
        values = raw.astype(np.float64)
        if readout.name == "regression":
            return _in_original_units(values, readout, settings)
        if kind == "log-probabilities":
            np.exp(values, out=values)
        values[(values < -_SLACK) | (values > 1 + _SLACK)] = np.nan
        return np.clip(values, 0, 1, out=values)


def temper(probabilities: Array, readout: Task, temperature: float) -> Array:
    """Divide each pass's logits by a temperature. (..., K) -> (..., K)."""
    if temperature == 1 or readout.name == "regression":
        return probabilities
    logits = np.log(np.maximum(probabilities, 1e-300))
    if _independent(probabilities, readout):
        logits -= np.log(np.maximum(1 - probabilities, 1e-16))
    with np.errstate(all="ignore"):
        return _squash(logits / temperature, readout)


def _independent(values: Array, readout: Task) -> bool:
    return readout.name == "multilabel" or values.shape[-1] == 1


def _squash(logits: Array, readout: Task) -> Array:
    """Sigmoid or softmax. `exp` is much faster in the logits' own float32; float64 then keeps 1 - p exact."""
    if _independent(logits, readout):
        odds_against = np.exp(-logits).astype(np.float64, copy=False)
        odds_against[np.isinf(logits)] = np.nan  # an overflow must not pass for certainty
        odds_against += 1
        return np.asarray(np.reciprocal(odds_against, out=odds_against))
    shifted = logits - logits.max(axis=-1, keepdims=True)
    weights = np.exp(shifted, out=shifted).astype(np.float64, copy=False)
    weights /= np.einsum("...k->...", weights)[..., None]
    return np.asarray(weights)


def _in_original_units(values: Array, readout: Task, settings: Settings) -> Array:
    count = len(readout.names)
    scale = np.asarray(settings.target_std or 1.0)
    values[..., :count] = values[..., :count] * scale + np.asarray(settings.target_mean or 0.0)
    if readout.has_variance:
        noise = values[..., count:]
        if settings.variance_head == "log-variance":
            noise = np.exp(noise)
        noise = np.where(noise < 0, np.nan, noise)
        values[..., count:] = (noise**2 if settings.variance_head == "std" else noise) * scale**2
    return values
