"""Find which label a graph gives to each class, by running its last steps on made-up logits."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mcdcli.models.description import UNCLEAR, Layer, Output
from mcdcli.models.graph.view import Tail
from mcdcli.models.naming import UNKNOWN_LABELS, Naming, numbered_names, table_labels
from mcdcli.types import Array

_NAMES_A_LABEL = re.compile("class|label|pred", re.IGNORECASE)
_EXTREME_LOGITS = (30, 60)  # beyond any bias or cutoff, and within what a spelled-out softmax can take


def needs_trial(output: Output, read: Naming | None) -> bool:
    """Return whether an output may be a label other than the column's number, which reading did not reveal."""
    is_probability = output.real and output.final_activation not in (None, UNCLEAR)
    return not is_probability and (read is None or (read.is_bare and read.backwards))


def likely_widths(scores: Output, layers: Sequence[Layer]) -> list[int]:
    """Return the likely widths of the logits, which a file need not declare."""
    found = {*(scores.shape or ())[1:2], *(layer.fan_out for layer in layers if layer.last), 1}
    return sorted(filter(None, found))


def tried_namings(tail: Tail | None, label: Output, widths: Sequence[int]) -> list[Naming]:
    """Return a naming for each width that works. An output that is called a label must turn out to be one."""
    called_so = bool(_NAMES_A_LABEL.search(label.name))
    found = [_labels(tail, width, called_so) for width in widths if tail]
    if called_so and not label.real and all(each is None for each in found):
        return [UNKNOWN_LABELS]
    if not called_so and ("1", "0") in found:  # it could as well be a flag for low scores
        return [UNKNOWN_LABELS]
    return [Naming("list", each, tried=True) for each in found if each and each != numbered_names(len(each))]


def _labels(tail: Tail, width: int, called_so: bool) -> tuple[str, ...] | None:
    """Return each class's label: () if the output follows the class without naming it, and None if it does neither."""
    verdict: tuple[str, ...] | None = None
    for signed in (False, True):  # they may branch at probabilities, which are never negative
        if (runs := _runs(tail, width, _logits(width, signed))) is None:
            continue
        scores, labels = zip(*runs, strict=True)
        if any(len(set(each.ravel().tolist())) != 1 for each in labels):
            return ()  # several labels an item
        if labels[0].dtype == bool and not called_so:
            return ()  # a flag
        if not len(scores[0]):  # they are cut from columns that this width lacks
            continue
        count = max(len(scores[0]), 2)
        classes = np.argmax(scores, 1) if len(scores[0]) > 1 else np.ravel(scores) > np.mean(scores)
        names = table_labels([int(each) if isinstance(each, bool) else each for each in _firsts(labels)])
        pairs = sorted(set(zip(classes.tolist(), names, strict=False)))
        if len(pairs) != count or len(dict(pairs)) != count:
            continue
        if len({name for _, name in pairs}) == count and _is_whole(tail, width, labels[0]):
            return tuple(name for _, name in pairs)
        verdict = ()  # groups of classes
    return verdict


def _logits(width: int, signed: bool) -> Iterator[Array]:
    """Yield logits in which each class wins twice, over others that come in another order each time."""
    generator = np.random.default_rng(0)
    if width == 1:
        yield from np.array(
            [*_EXTREME_LOGITS, *np.negative(_EXTREME_LOGITS)] if signed else [0.99, 0.999, 0.01, 0.001]
        )[:, None]
        return
    for height in _EXTREME_LOGITS:
        for winner in range(width):
            logits = generator.random(width) - (height if signed else 0)
            logits[winner] = height
            yield logits


def _runs(tail: Tail, width: int, rows: Iterable[Array]) -> list[tuple[Array, Array]] | None:
    """Return each row's scores and label, in the first shape that the graph takes."""
    rows = list(rows)
    for shape in ((1, width), (2, width), (1, width, 1, 1), (width,)):
        try:
            found = [tail(np.resize(row, shape).astype(np.float32)) for row in rows]
        except Exception:  # each runtime has errors of its own for shapes that do not fit
            continue
        return [(_of_one_item(scores, shape), label) for scores, label in found]
    return None


def _of_one_item(scores: Array, fed: tuple[int, ...]) -> Array:
    if scores.ndim > 2:  # a map
        return np.asarray(scores.reshape(*scores.shape[:2], -1)[0, :, 0])
    return np.asarray(scores.reshape(fed[0] if fed[1:] else 1, -1)[0])


def _is_whole(tail: Tail, width: int, label: Array) -> bool:
    """Return whether an output is still whole for moderate logits, as a saturated probability is not."""
    if label.dtype.kind != "f":
        return True
    runs = _runs(tail, width, [np.linspace(0.3, 0.8, width)]) or []
    return bool(table_labels(_firsts([label for _, label in runs])))


def _firsts(labels: Iterable[Array]) -> list[object]:
    return [each.ravel().tolist()[0] for each in labels]
