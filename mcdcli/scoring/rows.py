"""Items and their scores as result rows."""

from collections.abc import Callable
from itertools import compress, count
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy, text_array, to_flags
from mcdcli.cases import spot_checks
from mcdcli.cases.grouping import cases_of
from mcdcli.inputs.digests import digest_texts
from mcdcli.sampling.figures import UncertaintyStats, prediction_sets
from mcdcli.sampling.referral import Coded, Verdict
from mcdcli.scoring import learnt
from mcdcli.scoring.tally import Tally, tally_of
from mcdcli.settings import Settings
from mcdcli.tasks import Task
from mcdcli.types import ROW_DIGEST, Array, Items

# Kept columns avoid these names in every run, so that a header means the same with and without a state file.
_RESERVED = ("scored_at", "current", ROW_DIGEST)
_FEW_ROWS = 32  # for which Python is quicker than a call of Arrow
_OF_SPOT_CHECK = {"reason": spot_checks.REASON, "detail": spot_checks.DETAIL}

Column: TypeAlias = Array | Coded | Callable[[], Coded]  # a costly one is made only if it is read


def result_rows(items: Items, verdict: Verdict, settings: Settings) -> pa.RecordBatch:
    """Return one row for each of B items. `verdict` is on the G that could be read; the others are referred."""
    cases, picked = cases_and_spot_checks(items, settings)
    columns = {"id": items.ids} | score_columns(items, verdict, settings, picked)
    if cases is not None:
        columns["case"] = text_array(cases)
    if picked is not None:
        columns["spot_check"] = from_numpy(picked)
    if items.digests is not None:
        columns[ROW_DIGEST] = digest_texts(items.digests)
    for name in settings.keep:
        label = name
        while label in columns or label in _RESERVED or (label != name and label in settings.keep):
            label = "input_" + label
        columns[label] = items.kept[name]
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


def score_columns(
    items: Items, verdict: Verdict, settings: Settings, picked: Array | None = None
) -> dict[str, pa.Array]:
    """Return those of `columns_of` for all B items. `picked`, (B,) bool, are referred for a spot check."""
    read, for_check = items.read, np.zeros(0, np.intp)
    referred = _expanded(verdict.referred, read, True)
    if picked is not None:
        for_check, referred = np.flatnonzero(picked & ~referred), referred | picked
    given = {name: each() if callable(each) else each for name, each in columns_of(verdict, settings).items()}
    figures = {name: each for name, each in given.items() if not isinstance(each, Coded) and name != "refer"}
    values = np.full((len(figures), len(read)), np.nan)  # one block, since each call of Arrow costs
    values[:, read if items.faults else slice(None)] = list(figures.values())
    block, starts = from_numpy(values.ravel(), np.isfinite(values).ravel()), count(0, len(read))
    columns = {}
    for name, column in given.items():
        if isinstance(column, Coded):
            columns[name] = _text(name, column, items, read, for_check)
        elif name == "refer":
            columns[name] = from_numpy(referred, None if verdict.rule.decides else referred)
        else:
            columns[name] = block.slice(next(starts), len(read))
    if "passes" in columns:
        columns["passes"] = columns["passes"].cast(pa.int64())
    return columns


def kept_columns(schema: pa.Schema, settings: Settings) -> list[str]:
    """Name those columns of `result_rows` that were copied from the input."""
    return list(schema.names[len(schema) - len(settings.keep) :])


def cases_and_spot_checks(items: Items, settings: Settings) -> tuple[list[str] | None, Array | None]:
    """Return each item's case, and which items the spot check picks, (B,) bool. Each is None if not asked for."""
    cases, picked = cases_of(items, settings), None
    if settings.spot_check:
        picked = spot_checks.draws_of(items.ids.to_pylist(), cases, settings.seed) < settings.spot_check
    return cases, picked


def counts_of(items: Items, verdict: Verdict, settings: Settings, outside: Array) -> Tally:
    tally = tally_of(items, verdict)
    cases, picked = cases_and_spot_checks(items, settings)
    tally.outside, tally.caseless = outside, cases.count("") if cases else 0
    if picked is not None:
        tally.spot_checks = int((picked[items.read] & ~verdict.referred).sum())
    return tally


def referred_only(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.filter(from_numpy(to_flags(rows["refer"])))


def columns_of(verdict: Verdict, settings: Settings) -> dict[str, Column]:
    """Return every column but `id`, in order: (B,) floats with NaN for empty, text, and the boolean `refer`.

    Where `verdict.rule.decides` is false, a false `refer` stands for an empty cell.
    """
    figures, rule, task = verdict.figures, verdict.rule, verdict.rule.task
    several = task.has_several_outputs
    rows = np.arange(len(figures.finite))
    target = figures.values["std"].argmax(axis=1)  # the most uncertain output gives the row its figures
    headline = {name: each[rows, target] if several else each[:, 0] for name, each in figures.values.items()}
    columns: dict[str, Column] = {"prediction": _prediction(figures, task, headline["mean"])}
    if task.positive:
        columns["top_class"] = _named(figures, figures.class_mean.argmax(axis=1), task.names)
    if several:
        columns["target"] = _named(figures, target, task.names)
    columns |= headline
    columns |= {gate.name: figures.checks[gate.name] for gate in rule.gates if gate.limit is not None}
    columns |= {"refer": verdict.referred, "reason": verdict.reason, "detail": verdict.detail}
    if several or settings.per_class:
        columns |= _output_columns(figures, task)
    if figures.passes is not None:
        columns |= {f"pass_{t}": each for t, each in enumerate(figures.passes[rows, target].T, start=1)}
    if figures.area is not None and figures.area_std is not None:
        for at, name in enumerate(task.predictions):
            columns |= {f"area_{name}": figures.area[:, at], f"area_std_{name}": figures.area_std[:, at]}
    columns |= {name: each.max(axis=1) for name, each in rule.further_measures(figures).items()}
    if settings.policy and (limit := settings.policy.set_limit) is not None:
        sets = prediction_sets(figures, task, limit)
        columns["prediction_set"] = _joined(figures, sets, task.predictions)
    if figures.pass_count is not None:
        columns["passes"] = figures.pass_count
    if figures.learnt is not None:
        columns["learnt"] = Coded(figures.learnt, learnt.CELLS)
    return columns


def _output_columns(figures: UncertaintyStats, task: Task) -> dict[str, Array]:
    """Return `mean_NAME`, `std_NAME` and any others, for each class, label or output."""
    values = figures.values | {"mean": figures.class_mean, "std": figures.class_std}
    kinds = task.output_columns if task.has_several_outputs else ("mean", "std")
    return {f"{kind}_{name}": values[kind][:, at] for at, name in enumerate(task.names) for kind in kinds}


def _prediction(figures: UncertaintyStats, task: Task, mean: Array) -> Array | Coded:
    predicted = figures.predicted
    if predicted is None:
        return mean
    if task.per_pixel:
        return _joined(figures, _classes_found(figures, task), task.predictions)
    if task.lists_classes:
        return _joined(figures, predicted.astype(bool), task.names)
    return _named(figures, predicted[:, 0], task.predictions)


def _classes_found(figures: UncertaintyStats, task: Task) -> Array:
    """Return the classes that any pixel has, (B, K) bool; the background only where there is no other."""
    assert figures.claimed is not None
    claimed = figures.claimed[:, -len(task.predictions) :]
    found = claimed.copy() if figures.area is None else figures.area > 0  # padding has no area
    if task.has_background:
        found[:, 0] = ~found[:, 1:].any(axis=1)
    return found


def _joined(figures: UncertaintyStats, chosen: Array, names: tuple[str, ...]) -> Coded:
    """Join the names that each item has, by `chosen` (B, K) bool."""
    sets, codes = np.unique(np.packbits(chosen, axis=1), axis=0, return_inverse=True)
    texts = tuple(";".join(compress(names, each)) for each in np.unpackbits(sets, axis=1).tolist())
    return _named(figures, codes.ravel(), texts)


def _named(figures: UncertaintyStats, codes: Array, names: tuple[str, ...]) -> Coded:
    return Coded(np.where(figures.finite, codes, len(names)), (*names, ""))


def _expanded(values: Array, read: Array, filler: float) -> Array:
    """Expand the values of the G items that were read to all B."""
    if len(values) == len(read):
        return values
    expanded = np.full(len(read), filler, values.dtype)
    expanded[read] = values
    return expanded


def _text(name: str, column: Coded, items: Items, read: Array, for_check: Array) -> pa.Array:
    """Build a text column of all B items. `for_check` are the places of those that only a spot check refers."""
    texts = [*column.texts, ""]
    codes = _expanded(column.codes.astype(np.int32), read, len(column.texts))
    if name in _OF_SPOT_CHECK:
        codes[for_check] = len(texts)
        texts.append(_OF_SPOT_CHECK[name])
    own: dict[int, str] = {}
    present = None
    if name == "reason":
        own = {at: fault.reason for at, fault in items.faults.items()}
    elif name == "detail":
        own = {at: "; ".join(filter(None, (texts[codes[at]], note))) for at, note in items.notes.items()}
        own |= {at: fault.detail for at, fault in items.faults.items()}
    else:
        # With no label predicted, a scored item's prediction is rightly an empty text.
        present = read
    if own:
        codes[list(own)] = np.arange(len(own)) + len(texts)
        texts += own.values()
    if len(codes) <= _FEW_ROWS and not items.faults:
        return text_array([texts[code] for code in codes.tolist()])
    return text_array(texts).take(from_numpy(codes, present))
