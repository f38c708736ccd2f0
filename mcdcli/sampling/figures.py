"""Each item's figures from its passes, accumulated chunk by chunk so that memory is flat in T.

Chunks are summed on whatever device they lie. Only the sums come to the host, where the figures are finished.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from mcdcli.models.gpu.arrays import AnyArray, namespace_of, to_host
from mcdcli.segmentation.areas import Outlines
from mcdcli.segmentation.grid import grids_of
from mcdcli.settings import Settings
from mcdcli.tasks import Task
from mcdcli.types import Array, Shape

ROUNDING = 1e-12  # so that a mean of .6, .5 and .4 reaches a cutoff of .5
UNCERTAIN_PIXEL_SHARE = 0.01
_MANY_CLASSES = 64  # beyond this logarithms are taken in float32: five times faster, and good to 1e-6 nats


@dataclass(frozen=True)
class UncertaintyStats:
    """B items before referral. L is the number of labels or regression outputs, and otherwise 1."""

    values: dict[str, Array]  # `mean`, the measures, `lower` and `upper`, in column order: (B, L) each
    finite: Array  # (B,) whether every pass gave numbers; where not, the values are NaN
    class_mean: Array  # (B, K) over `Task.names`
    class_std: Array  # (B, K)
    predicted: Array | None = None  # (B, L) index into `Task.predictions`; multilabel: 0 or 1
    claimed: Array | None = None  # (B, N) which of `Task.all_names` the item is predicted to be
    passes: Array | None = None  # (B, L, T), with `--per-pass`
    maps: dict[str, Array] | None = None  # `prediction`, `mean` and the measures per pixel: (B, H, W) each
    findings: Array | None = None  # (B,) objects: a `Finding` of an input check, or else nothing true
    checks: dict[str, Array] = field(default_factory=dict)  # what each check measured: (B, ...)
    pass_count: Array | None = None  # (B,) with `--stop-early`: how many passes each item got
    learnt: Array | None = None  # (B,) for an adapted model: see scoring/learnt.py
    # Unless `--no-areas`. P is the number of `Task.predictions`.
    area: Array | None = None  # (B, P) in the source's pixels
    area_std: Array | None = None  # (B, P)
    dice_spread: Array | None = None  # (B,)
    pixel_classes: Array | None = None  # (B, H, W), where they are to be held against masks,
    pixel_means: Array | None = None  # and (B, H, W, P) their probabilities

    @property
    def answers(self) -> Array:
        """(B, L): the predictions, coded as `Task.is_wrong` takes them."""
        return self.values["mean"] if self.predicted is None else self.predicted

    @property
    def intervals(self) -> Array:
        """(B, L, 2): a regression's `lower` and `upper`."""
        return np.stack([self.values["lower"], self.values["upper"]], axis=-1)


def figures_of(
    chunks: Iterable[AnyArray],
    task: Task,
    settings: Settings,
    placements: Array | None = None,
    keep_pixels: bool = False,
) -> UncertaintyStats:
    """Compute the figures from chunks of passes: (C, B, K) probabilities or values, or (C, B, H, W, K).

    `placements` begin with those of these items: see `Items.placements`.
    """
    with np.errstate(all="ignore"):
        if task.per_pixel:
            figures = _of_images(chunks, task, settings, placements, keep_pixels)
        else:
            accumulator = _Classification if task.predicts_classes else _Regression
            figures, _ = _accumulated(chunks, accumulator(task, settings))
    if not figures.finite.all():
        others = figures.passes, figures.area, figures.area_std, figures.dice_spread
        for values in (*figures.values.values(), figures.class_mean, figures.class_std, *others):
            if values is not None:
                values[~figures.finite] = np.nan
    return figures


def _accumulated(
    chunks: Iterable[AnyArray], accumulator: "_Classification | _Regression"
) -> tuple[UncertaintyStats, Shape]:
    """Return the figures, with each pixel as an item, and their shape: (B,) or (B, H, W)."""
    for chunk in chunks:
        accumulator.add(chunk.reshape(len(chunk), math.prod(chunk.shape[1:-1]), chunk.shape[-1]))
    return accumulator.figures(), tuple(chunk.shape[1:-1])


def positive_probability(probabilities: AnyArray, task: Task) -> AnyArray:
    """Return the probability of a positive: (..., K) -> (..., 1). A multilabel task keeps its K."""
    if task.separate_outputs:
        return probabilities
    if not task.positive:
        return probabilities[..., -1:]
    if probabilities.shape[-1] == 1:
        return probabilities if task.positive == (1,) else 1 - probabilities
    xp = namespace_of(probabilities)
    positives = probabilities[..., xp.asarray(task.positive, device=probabilities.device)]
    return xp.minimum(positives.sum(axis=-1, keepdims=True), 1)


def nonconformity(figures: UncertaintyStats, task: Task) -> Array:
    """Return -log of the probability of each of `Task.predictions`, (B, P), but 0 for the prediction itself."""
    assert figures.predicted is not None
    positive = figures.values["mean"]
    probabilities = np.hstack([1 - positive, positive]) if task.has_positives else figures.class_mean
    found = 0 - np.log(np.clip(probabilities, 1e-300, 1))
    np.put_along_axis(found, figures.predicted, 0, axis=1)
    return np.asarray(found)


def prediction_sets(figures: UncertaintyStats, task: Task, limit: float) -> Array:
    """Return which classes each set holds, (B, P) bool: the prediction, and any other that is likely enough."""
    return nonconformity(figures, task) <= limit


class _Moments:
    """Mean and population variance over passes, by Chan's update, which does not cancel."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: AnyArray = np.zeros(())
        self.squares: AnyArray = np.zeros(())

    def add(self, chunk: AnyArray) -> None:
        mean = chunk.mean(axis=0)
        deviations = chunk - mean
        squares = namespace_of(chunk).einsum("tbk,tbk->bk", deviations, deviations)
        if self.count:
            gap, share = mean - self.mean, len(chunk) / (self.count + len(chunk))
            squares += self.squares + gap**2 * self.count * share
            mean = self.mean + gap * share
        self.count, self.mean, self.squares = self.count + len(chunk), mean, squares

    @property
    def variance(self) -> AnyArray:
        return self.squares / self.count


def _all_finite(values: Array) -> Array:
    return np.asarray(np.isfinite(values).all(axis=-1))


def _log(probabilities: AnyArray) -> AnyArray:
    xp = namespace_of(probabilities)
    if probabilities.shape[-1] > _MANY_CLASSES:
        return xp.log(xp.maximum(probabilities, 1e-37, dtype=xp.float32))
    return xp.log(probabilities + 1e-300)


def _entropy(probabilities: AnyArray, binary: bool) -> AnyArray:
    """Return the entropy of each binary decision, (..., L), or else of the classes, (..., 1)."""
    if binary:
        rest = 1 - probabilities
        return 0 - probabilities * _log(probabilities) - rest * _log(rest)
    return (
        0
        - namespace_of(probabilities).einsum("...k,...k->...", probabilities, _log(probabilities))[..., None]
    )


class _Classification:
    def __init__(
        self, task: Task, settings: Settings, on_answers: Callable[[Array], None] | None = None
    ) -> None:
        """`on_answers` is given each chunk's classes, (C, B)."""
        self._task, self._settings, self._on_answers = task, settings, on_answers
        self._binary = task.separate_outputs or len(task.predictions) == 2
        self._decided, self._classes = _Moments(), _Moments()
        self._entropy: Any = 0.0
        self._votes: Any = 0
        self._kept: list[AnyArray] = []

    def add(self, chunk: AnyArray) -> None:
        xp = namespace_of(chunk)
        if self._task.positive:
            self._classes.add(chunk)
        if self._binary:
            chunk = positive_probability(chunk, self._task)
            answers = chunk >= self._settings.cutoff - ROUNDING
            self._votes += answers.sum(axis=0)
        else:
            _, items, classes = chunk.shape
            answers = chunk.argmax(axis=-1, keepdims=True)
            cells = answers[..., 0] + xp.arange(items, device=chunk.device) * classes
            self._votes += xp.bincount(cells.ravel(), minlength=items * classes).reshape(items, classes)
        if self._on_answers:
            self._on_answers(*to_host(answers[..., 0]))
        self._decided.add(chunk)
        self._entropy += _entropy(chunk, self._binary).sum(axis=0)
        if self._settings.per_pass:
            self._kept.append(chunk)

    def figures(self) -> UncertaintyStats:
        decided, classes = self._decided, self._classes
        sums = decided.mean, decided.squares, classes.mean, classes.squares, self._entropy, self._votes
        decided.mean, decided.squares, classes.mean, classes.squares, self._entropy, self._votes, *kept = (
            to_host(*sums, *self._kept)
        )
        count, mean, epistemic = decided.count, decided.mean, decided.variance
        entropy = _entropy(mean, self._binary)
        if self._binary:
            predicted = (mean >= self._settings.cutoff - ROUNDING).astype(np.intp)
            confidence = np.where(predicted, mean, 1 - mean)
            majority = np.maximum(self._votes, count - self._votes)
        else:
            predicted = mean.argmax(axis=-1, keepdims=True)
            mean, epistemic = (np.take_along_axis(each, predicted, -1) for each in (mean, epistemic))
            confidence, majority = mean, self._votes.max(axis=-1, keepdims=True)
            kept = [np.take_along_axis(chunk, predicted[None], -1) for chunk in kept]
        passes = np.concatenate(kept).transpose(1, 2, 0) if kept else None
        aleatoric = np.maximum(mean * (1 - mean) - epistemic, 0)  # equals the mean of p(1-p)
        values = {
            "mean": mean,
            "std": np.sqrt(epistemic),
            "epistemic": epistemic,
            "aleatoric": aleatoric,
            "total": epistemic + aleatoric,
            "entropy": entropy,
            "mutual_information": np.maximum(entropy - self._entropy / count, 0),
            "variation_ratio": (count - majority) / count,
            "least_confidence": 1 - confidence,
        }
        class_mean, class_std = self._per_class()
        finite = _all_finite(class_mean)
        claimed = self._claimed(predicted, class_mean)
        return UncertaintyStats(values, finite, class_mean, class_std, predicted, claimed, passes)

    def _per_class(self) -> tuple[Array, Array]:
        moments = self._classes if self._task.positive else self._decided
        mean, std = moments.mean, np.sqrt(moments.variance)
        if mean.shape[-1] < len(self._task.names):
            return np.hstack([1 - mean, mean]), np.hstack([std, std])
        return mean, std

    def _claimed(self, predicted: Array, class_mean: Array) -> Array:
        if self._task.separate_outputs:
            return predicted.astype(bool)
        claimed = np.asarray(predicted == np.arange(len(self._task.predictions)))
        if not self._task.positive:
            return claimed
        top = class_mean.argmax(axis=-1, keepdims=True) == np.arange(class_mean.shape[-1])
        return np.hstack([top, claimed])


class _Regression:
    def __init__(self, task: Task, settings: Settings) -> None:
        self._task, self._settings = task, settings
        self._moments = _Moments()
        self._kept: list[AnyArray] = []

    def add(self, chunk: AnyArray) -> None:
        self._moments.add(chunk)
        if self._settings.per_pass:
            self._kept.append(chunk[..., : len(self._task.names)])

    def figures(self) -> UncertaintyStats:
        count, settings, moments = len(self._task.names), self._settings, self._moments
        moments.mean, moments.squares, *kept = to_host(moments.mean, moments.squares, *self._kept)
        mean, epistemic = moments.mean[:, :count], moments.variance[:, :count]
        if self._task.has_variance:
            aleatoric = moments.mean[:, count:]
        else:
            aleatoric = np.zeros_like(mean) + noise_variance(settings)
        total, std = epistemic + aleatoric, np.sqrt(epistemic)
        scale = settings.policy.interval_scale if settings.policy else None
        scale = NormalDist().inv_cdf(0.5 + settings.interval / 2) if scale is None else scale
        half_width = scale * np.sqrt(total)
        values = {"mean": mean, "std": std, "epistemic": epistemic, "aleatoric": aleatoric, "total": total}
        values |= {"lower": mean - half_width, "upper": mean + half_width}
        finite = _all_finite(moments.variance)
        passes = np.concatenate(kept).transpose(1, 2, 0) if kept else None
        return UncertaintyStats(values, finite, mean, std, passes=passes)


def knows_noise(task: Task, settings: Settings) -> bool:
    return bool(task.has_variance or settings.tau or settings.noise_std)


def noise_variance(settings: Settings) -> Array:
    """Return the noise that `--tau` or `--noise-std` gives: one value or (K,), and NaN with neither."""
    if settings.tau:
        return np.asarray(np.reciprocal(settings.tau))
    return np.asarray(np.square(settings.noise_std or np.nan))


def _of_images(
    chunks: Iterable[AnyArray], task: Task, settings: Settings, placements: Array | None, keep_pixels: bool
) -> UncertaintyStats:
    classes = len(task.predictions)
    with closing(Outlines(task.counted)) as outlines:
        accumulator = _Classification(task, settings, outlines.add if settings.areas else None)
        pixels, shape = _accumulated(chunks, accumulator)
        assert pixels.predicted is not None
        figures = _of_most_uncertain_pixels(pixels, shape, task)
        if settings.areas:
            grids = grids_of(shape[1:], shape[0], placements, settings.output_frame)
            area, area_std, dice_spread = outlines.against(pixels.predicted[:, 0], grids)
            figures = replace(figures, area=area, area_std=area_std, dice_spread=dice_spread)
    predicted = pixels.predicted.reshape(shape).astype(np.int32)
    if keep_pixels:
        mean = pixels.values["mean"]
        means = np.hstack([1 - mean, mean]) if classes == 2 else pixels.class_mean
        figures = replace(figures, pixel_classes=predicted, pixel_means=means.reshape(*shape, classes))
    if settings.maps:
        maps = {name: each.reshape(shape).astype(np.float32) for name, each in pixels.values.items()}
        figures = replace(figures, maps=maps | {"prediction": predicted})
    return figures


def _of_most_uncertain_pixels(pixels: UncertaintyStats, shape: Shape, task: Task) -> UncertaintyStats:
    """Reduce the figures of B·H·W pixels to those of B images, by each one's 1% with the largest std."""
    assert pixels.predicted is not None and pixels.claimed is not None
    items, area = shape[0], shape[1] * shape[2]
    count = max(1, round(area * UNCERTAIN_PIXEL_SHARE))
    order = np.argpartition(pixels.values["std"].reshape(items, area), -count, axis=1)[:, -count:]
    chosen = order + np.arange(items)[:, None] * area
    values = {name: each[chosen].mean(axis=1) for name, each in pixels.values.items()}
    values["std"] = np.sqrt(values["epistemic"])
    votes = (pixels.predicted[chosen] == np.arange(len(task.predictions))).sum(axis=1)
    return UncertaintyStats(
        values,
        finite=np.asarray(pixels.finite.reshape(items, area).all(axis=1)),
        class_mean=pixels.class_mean[chosen].mean(axis=1),
        class_std=np.sqrt((pixels.class_std[chosen] ** 2).mean(axis=1)),
        predicted=votes.argmax(axis=-1, keepdims=True),
        # One pixel of a class is enough to claim it: a lesion may be that small.
        claimed=np.asarray(pixels.claimed.reshape(items, area, pixels.claimed.shape[-1]).any(axis=1)),
        passes=None if pixels.passes is None else pixels.passes[chosen].mean(axis=1),
    )
