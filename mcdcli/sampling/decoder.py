"""From a network's raw outputs to probabilities, or to values in original units."""

import math
from dataclasses import dataclass

import numpy as np

from mcdcli.settings import Settings
from mcdcli.tasks import Task
from mcdcli.types import Array, Shape

_SLACK = 1e-3  # a probability may leave 0..1 by rounding, in half precision or after quantisation


@dataclass(frozen=True)
class OutputDecoder:
    """What a model's raw outputs are, and how they are laid out."""

    task: Task
    kind: str  # logits, probabilities, log-probabilities, or for regression values
    assumed: bool  # nothing said that the outputs are class logits
    shape: Shape  # per item: (K,), or (H, W, K)
    classes_first: bool  # the model gives (K, H, W)
    noise_runs: int = 1  # how often a run of values and a run of their noise follow each other in the output
    may_be_values: bool = False  # a table model that nothing shows to be a classifier

    def decode(self, raw: Array, settings: Settings) -> Array:
        """Turn raw outputs (C, B, values per item) into probabilities or values (C, B, *shape)."""
        if self.noise_runs > 1:
            run = self.shape[0] // (2 * self.noise_runs)
            raw = raw.reshape(*raw.shape[:2], self.noise_runs, 2, run).swapaxes(2, 3)
        if self.classes_first:
            raw = raw.reshape(*raw.shape[:2], self.shape[-1], math.prod(self.shape[:-1])).swapaxes(2, 3)
        return interpret(raw.reshape(*raw.shape[:2], *self.shape), self.kind, self.task, settings)


def interpret(raw: Array, kind: str, task: Task, settings: Settings) -> Array:
    """Turn raw outputs (..., K) of a kind into float64 (..., K). What is no probability becomes NaN."""
    with np.errstate(all="ignore"):
        if kind == "logits" and task.predicts_classes:
            return _to_probabilities(raw if raw.dtype == np.float32 else raw.astype(np.float64), task)
        values = raw.astype(np.float64)
        if not task.predicts_classes:
            return _in_original_units(values, task, settings)
        if kind == "log-probabilities":
            np.exp(values, out=values)
        values[(values < -_SLACK) | (values > 1 + _SLACK)] = np.nan
        return np.clip(values, 0, 1, out=values)


def temper(probabilities: Array, task: Task, temperature: float) -> Array:
    """Divide each pass's logits by a temperature. (..., K) -> (..., K)."""
    if temperature == 1 or not task.predicts_classes:
        return probabilities
    logits = np.log(np.maximum(probabilities, 1e-300))
    if _takes_sigmoid(probabilities, task):
        logits -= np.log(np.maximum(1 - probabilities, 1e-16))
    with np.errstate(all="ignore"):
        return _to_probabilities(logits / temperature, task)


def _takes_sigmoid(values: Array, task: Task) -> bool:
    return task.separate_outputs or values.shape[-1] == 1


def _to_probabilities(logits: Array, task: Task) -> Array:
    """Apply a sigmoid or softmax. `exp` is much faster in float32; float64 then keeps 1 - p exact."""
    if _takes_sigmoid(logits, task):
        odds_against = np.exp(-logits).astype(np.float64, copy=False)
        odds_against[np.isinf(logits)] = np.nan  # an overflow must not pass for certainty
        odds_against += 1
        return np.asarray(np.reciprocal(odds_against, out=odds_against))
    shifted = logits - logits.max(axis=-1, keepdims=True)
    weights = np.exp(shifted, out=shifted).astype(np.float64, copy=False)
    weights /= np.einsum("...k->...", weights)[..., None]
    return np.asarray(weights)


def _in_original_units(values: Array, task: Task, settings: Settings) -> Array:
    count = len(task.names)
    scale = np.asarray(settings.target_std or 1.0)
    values[..., :count] = values[..., :count] * scale + np.asarray(settings.target_mean or 0.0)
    if task.has_variance:
        noise = values[..., count:]
        if settings.variance_head == "log-variance":
            noise = np.exp(noise)
        noise = np.where(noise < 0, np.nan, noise)
        values[..., count:] = (noise**2 if settings.variance_head == "std" else noise) * scale**2
    return values
