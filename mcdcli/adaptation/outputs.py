"""Decides what the new head answers: the model's own classes or values, or new ones that the labels name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.labels.values import (
    NO_LABELS,
    SEPARATOR,
    Notation,
    by_name,
    by_number,
    classes_of,
    plain,
    some_of,
    truth_of,
)
from mcdcli.models.description import Description, Plan
from mcdcli.models.naming import numbered_names
from mcdcli.sampling.decoder import OutputDecoder
from mcdcli.sampling.task_inference import infer_decoder, make_task
from mcdcli.settings import Settings
from mcdcli.tasks import Binary, Multiclass, Task
from mcdcli.types import Array, Shape

_MANY_CLASSES = (
    20  # a model with more may be a general backbone, whose numbers mean other classes than the labels'
)
_SELDOM = 0.1
_MOST_NEW_CLASSES = 1000
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Outputs:
    """The task of the adapted model, and the labels of N examples in its terms."""

    task: Task
    is_new: bool  # the model's own answer says nothing of these
    targets: Array  # (N, K): see `Lesson`
    truth: Array  # (N, L), as `Task.is_wrong` takes it

    def side(self, lesson: Array) -> Array | None:
        """Return the classes that get their share apart: the positive ones, or those that no example has."""
        if not self.task.one_true_class or self.targets.shape[1] < 3:
            return None
        if self.task.positive:
            return np.isin(np.arange(len(self.task.names)), self.task.positive)
        unseen = np.asarray(~self.targets[lesson].any(axis=0))
        return unseen if unseen.any() else None


def own_decoder(description: Description, plan: Plan, item: Shape, settings: Settings) -> OutputDecoder:
    """Say what the model gives by itself. The flags that name classes may be about new ones."""
    width = int(np.prod(plan.output_shape))
    fitting = (width, max(width, 2), width // 2 if settings.variance_head else width)
    classes = settings.classes if len(settings.classes) in fitting else ()
    task = Multiclass.name if settings.task == Binary.name and width > 2 else settings.task
    own = replace(settings, positive=(), refer_class=(), classes=classes, task=task)
    decoder = infer_decoder(description, plan, item, own)
    if decoder.task.per_pixel:
        raise UsageError(
            "adapt trains a head that gives one answer an item, and this model answers for every pixel. Train a "
            "segmentation further with its own training code."
        )
    return decoder


def outputs_for(
    own: Task,
    texts: Sequence[str],
    answers: Array,
    notation: Notation,
    columns: Sequence[str],
    settings: Settings,
) -> Outputs:
    """Read the labels. `answers` (M, K) are the model's own for the items to learn from, and `columns` the labels'."""
    width, kind, positive = answers.shape[1], type(own), settings.positive
    if settings.classes and settings.classes != own.names:
        names = settings.classes
    else:
        names = _new_names(own, list(dict.fromkeys(texts)), answers, columns, settings)
    if names:
        width = len(names)
        kind = Multiclass if own.one_true_class else kind
        positive = positive if settings.origin("positive") == "flag" else ()
    task = make_task(kind, width, Settings(classes=names or own.names, positive=positive))
    if not task.one_true_class:
        truth = truth_of(texts, task, notation)[1]
        return Outputs(task, bool(names), truth.astype(np.float64), truth)

    # Under --positive, a label may name a class, or only say positive or negative.
    distinct, which = np.unique(np.array(texts, object), return_inverse=True)
    named = np.array(classes_of(distinct.tolist(), task))[which]
    classes = np.eye(len(task.names))
    is_positive = classes[list(task.positive)].sum(axis=0)
    allowed = np.vstack([classes, 1 - is_positive, is_positive])[named]
    truth = (allowed @ is_positive > 0).astype(np.intp) if task.positive else named
    targets = allowed / allowed.sum(axis=1, keepdims=True)
    return Outputs(task, bool(names), targets[:, -width:], truth[:, None])


def _new_names(
    own: Task, texts: Sequence[str], answers: Array, columns: Sequence[str], settings: Settings
) -> tuple[str, ...]:
    """Return the classes or outputs that the labels name, if those are not the model's own."""
    parts = [[part.strip() for part in text.split(SEPARATOR)] for text in texts]
    if not own.predicts_classes:
        count = len(parts[0])
        if count == len(own.names):
            return ()
        return tuple(columns) if len(columns) == count else numbered_names(count)
    if own.separate_outputs and len(columns) > 1:
        return () if len(columns) == len(own.names) else tuple(columns)
    words = list(texts)
    if own.separate_outputs:
        words = [part for each in parts for part in each if plain(part) != NO_LABELS]
    known = (*own.names, *(("negative", "positive") if settings.positive else ()))
    places = [by_name(word, known) for word in words]
    are_numbers = all(by_number(word, max(len(own.names), 2)) is not None for word in words)
    if (
        are_numbers
        and own.one_true_class
        and len(own.names) > _MANY_CLASSES
        and len(words) <= len(own.names) / 2
    ):
        labelled = [
            by_number(word, len(own.names)) if at is None else at
            for word, at in zip(words, places, strict=True)
        ]
        if np.mean([each in labelled for each in answers.argmax(axis=1).tolist()]) >= _SELDOM:
            return ()
    elif are_numbers or any(at is not None for at in places):
        return ()
    return _in_order(words, own)


def _in_order(words: Sequence[str], own: Task) -> tuple[str, ...]:
    """Return one spelling of each class, with numbers in number order."""
    spellings = {plain(word): word for word in sorted(words, reverse=True)}

    def natural(word: str) -> list[str | int]:
        return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", word))]

    names = tuple(key if key.isdigit() else spellings[key] for key in sorted(spellings, key=natural))
    if several := [name for name in names if SEPARATOR in name]:
        raise UsageError(
            f"The labels name several classes an item, such as {several[0]!r}; add --task multilabel."
        )
    if len(names) > (_MANY_CLASSES if any(map(_FRACTION.fullmatch, names)) else _MOST_NEW_CLASSES):
        raise UsageError(
            f"The labels hold {len(names):,} different values, such as {some_of(names, 3)}, and none is a class of the "
            "model. Check --label-column; or, if they are measurements, add --task regression."
        )
    if len(names) < 2 and own.one_true_class:
        raise UsageError(
            f"All the labels are {names[0]}, and one class alone cannot train a model; add items of the others."
        )
    return names
