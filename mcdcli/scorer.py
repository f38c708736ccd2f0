"""The Python API."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mcdcli.errors import UsageError
from mcdcli.records import Array
from mcdcli.sampling import Predictor, Sampler, available_threads
from mcdcli.sampling.figures import figures_of, join_figures, positive_probability
from mcdcli.sampling.readout import interpret, make_readout
from mcdcli.scoring.scores import Scores, ScoreTable
from mcdcli.settings import load_settings

__all__ = ["Scorer", "Scores", "model_precision", "summarize"]

Result = TypeVar("Result")


class Scorer:
    """A model with T fixed dropout masks.

    Keywords are the long flags, with underscores. They win over `config`, or else over the TOML file beside
    the model. Arrays go to the model as they are: settings on reading and scaling inputs do not apply.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, config: str | os.PathLike[str] | None = None, **settings: Any
    ) -> None:
        loaded = load_settings(Path(model), None if config is None else Path(config), settings)
        self._predictor = Predictor(model, loaded)
        self._threads = available_threads(loaded)

    def sample(self, x: ArrayLike) -> Array:
        """(B, ...) -> (T, B, K) probabilities or values. Binary: K = 1. Segmentation: (T, B, K, H, W)."""
        sampler, parts = self._map(Sampler.sample, x)
        passes, readout = np.concatenate(parts, axis=1), sampler.readout
        if readout.task == "regression":
            return passes[..., : len(readout.names)]
        if len(readout.predictions) == 2:
            passes = positive_probability(passes, readout)
        return np.moveaxis(passes, -1, 2)

    def score(self, x: ArrayLike) -> Scores:
        """(B, ...) -> one array of length B per column."""
        sampler, parts = self._map(Sampler.figures, x)
        return Scores(ScoreTable(join_figures(parts), sampler.readout, sampler.settings))

    def _map(self, work: Callable[[Sampler, Array], Result], x: ArrayLike) -> tuple[Sampler, list[Result]]:
        items = self._checked(x)
        sampler = self._predictor.bind(items.shape[1:])
        # Several parts a thread, so that all finish together; but no part so small that a thread costs more.
        size = min(
            sampler.block_size, max(-(-len(items) // (4 * self._threads)), min(sampler.batch_size, 256))
        )
        parts = [items[start : start + size] for start in range(0, len(items), size)] or [items]
        if len(parts) == 1 or self._threads == 1:
            return sampler, [work(sampler, part) for part in parts]
        pool = ThreadPoolExecutor(self._threads)
        try:
            return sampler, list(pool.map(lambda part: work(sampler, part), parts))
        finally:
            pool.shutdown(cancel_futures=True)

    def _checked(self, x: ArrayLike) -> Array:
        items, spec = _numbers(x, "x"), self._predictor.spec
        # A trace's shape is only that of its example.
        wanted = None if self._predictor.networks[0].description.format == "torchscript" else spec.shape
        if wanted is not None:
            fits = items.ndim == len(wanted) + 1
            fits = fits and all(a in (None, b) for a, b in zip(wanted, items.shape[1:], strict=True))
        if items.ndim < 1 or 0 in items.shape[1:] or (wanted is not None and not fits):
            words = ", ".join("any" if size is None else str(size) for size in wanted) if wanted else "..."
            raise UsageError(f"x has shape {items.shape}, but the model takes a batch of shape (B, {words}).")
        with np.errstate(invalid="ignore"):
            if np.dtype(spec.dtype).kind != "f" and not np.array_equal(items.astype(spec.dtype), items):
                raise UsageError(
                    f"The model takes {spec.dtype}, which cannot hold x's values; do not rescale them."
                )
        return items


def summarize(samples: ArrayLike, task: str | None = None, **settings: Any) -> Scores:
    """Scores of passes from anywhere: (T, B, K) probabilities or values, or (T, B) for K = 1.

    Segmentation takes (T, B, K, H, W). Keywords are the long flags; `output_kind="logits"` takes logits.
    """
    loaded = load_settings(None, None, {"task": task, **settings})
    passes = _numbers(samples, "samples")
    passes = passes[..., None] if passes.ndim == 2 else passes
    rank, shape = (5, "(T, B, K, H, W)") if loaded.task == "segmentation" else (3, "(T, B, K)")
    if passes.ndim != rank or len(passes) < 2 or 0 in passes.shape[2:]:
        raise UsageError(f"samples has shape {passes.shape}; give {shape} with T of 2 or more.")
    passes = np.moveaxis(passes, 2, -1)
    width = passes.shape[-1]
    if loaded.task is None and width == 1:
        raise UsageError(
            'One column could be a probability or a value; pass task="binary" or task="regression".'
        )
    readout = make_readout(loaded.task or "multiclass", width, loaded)
    values = interpret(passes, loaded.output_kind or "probabilities", readout, loaded)
    if readout.task != "regression":
        exclusive = width > 1 and readout.task != "multilabel"
        if (np.isnan(values) & np.isfinite(passes).all(axis=-1, keepdims=True)).any() or (
            exclusive and (np.abs(values.sum(axis=-1) - 1) > 0.02).any()
        ):
            raise UsageError('samples are not probabilities; pass output_kind="logits", or another task.')
    return Scores(ScoreTable(figures_of([values], readout, loaded), readout, loaded))


def model_precision(rate: float, length_scale: float, train_size: int, l2: float) -> float:
    """τ = (1 - rate) l² / (2 N λ), for the loss term λ·ΣW². torch's `weight_decay` is 2λ."""
    if not (0 <= rate < 1 and length_scale > 0 and train_size > 0 and l2 > 0):
        raise UsageError("model_precision takes a rate from 0 to below 1, and the other three above 0.")
    return (1 - rate) * length_scale**2 / (2 * train_size * l2)


def _numbers(values: ArrayLike, name: str) -> Array:
    try:
        array = np.asarray(values)
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{name} must be an array of numbers: {error}") from error
