"""Items and their scores as result rows."""

from itertools import compress

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy, text_array, to_flags
from mcdcli.cases import spot_checks
from mcdcli.cases.naming import case_names
from mcdcli.inputs.digests import digest_texts
from mcdcli.records import ROW_DIGEST, Array, Items
from mcdcli.sampling.figures import Figures
from mcdcli.sampling.referral import Coded, Verdict
from mcdcli.sampling.sets import surprises
from mcdcli.scoring.tally import Tally, tally_of
from mcdcli.settings import Settings
from mcdcli.tasks import Task

# Kept columns avoid these names in every run, so that a header means the same with and without a state file.
_RESERVED = ("scored_at", "current", ROW_DIGEST)
_OF_SPOT_CHECK = {"reason": spot_checks.REASON, "detail": spot_checks.DETAIL}


def result_rows(items: Items, verdict: Verdict, settings: Settings) -> pa.RecordBatch:
    """One row for each of B items. `verdict` is on the G that could be read; the others are referred."""
    read, cases = items.read, cases_of(items, settings)
    picked, for_check = spot_checked(items, cases, settings), np.zeros(0, np.intp)
    referred = _spread(verdict.referred, read, True)
    if picked is not None:
        for_check, referred = np.flatnonzero(picked & ~referred), referred | picked
    columns = {"id": items.ids}
    for name, column in columns_of(verdict, settings).items():
        if isinstance(column, Coded):
            columns[name] = _text(name, column, items, read, for_check)
        elif name == "refer":
            columns[name] = from_numpy(referred, None if verdict.rule.decides else referred)
        else:
            values = _spread(column.astype(np.float64, copy=False), read, np.nan)
            columns[name] = from_numpy(values, np.isfinite(values))
    if "passes" in columns:
        columns["passes"] = columns["passes"].cast(pa.int64())
    columns |= {} if cases is None else {"case": text_array(cases)}
    columns |= {} if picked is None else {"spot_check": from_numpy(picked)}
    columns |= {} if items.digests is None else {ROW_DIGEST: digest_texts(items.digests)}
    for name in settings.keep:
        label = name
        while label in columns or label in _RESERVED or (label != name and label in settings.keep):
            label = "input_" + label
        columns[label] = items.kept[name]
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


def kept_columns(schema: pa.Schema, settings: Settings) -> list[str]:
    """Name those columns of `result_rows` that were copied from the input."""
    return list(schema.names[len(schema) - len(settings.keep) :])


def cases_of(items: Items, settings: Settings) -> list[str] | None:
    if not settings.has_cases:
        return None
    column = items.kept[settings.case_column] if settings.case_column else items.ids
    return case_names([cell or "" for cell in column.to_pylist()], settings)


def spot_checked(items: Items, cases: list[str] | None, settings: Settings) -> Array | None:
    """(B,) bool."""
    if not settings.spot_check:
        return None
    return spot_checks.draws_of(items.ids.to_pylist(), cases, settings.seed) < settings.spot_check


def counts_of(items: Items, verdict: Verdict, settings: Settings, outside: Array) -> Tally:
    tally, cases = tally_of(items, verdict), cases_of(items, settings)
    tally.outside, tally.caseless = outside, cases.count("") if cases else 0
    if (picked := spot_checked(items, cases, settings)) is not None:
        tally.spot_checks = int((picked[items.read] & ~verdict.referred).sum())
    return tally


def referred_only(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.filter(from_numpy(to_flags(rows["refer"])))


def columns_of(verdict: Verdict, settings: Settings) -> dict[str, Array | Coded]:
    """Every column but `id`, in order: (B,) floats with NaN for empty, text, and the boolean `refer`.

    Where `verdict.rule.decides` is false, a false `refer` stands for an empty cell.
    """
    figures, readout = verdict.figures, verdict.rule.readout
    several = readout.name == "multilabel" or figures.values["std"].shape[1] > 1
    rows = np.arange(len(figures.finite))
    target = figures.values["std"].argmax(axis=1)
    headline = {name: each[rows, target] if several else each[:, 0] for name, each in figures.values.items()}
    columns: dict[str, Array | Coded] = {"prediction": _prediction(figures, readout, headline["mean"])}
    if readout.positive:
        columns["top_class"] = _named(figures, figures.class_mean.argmax(axis=1), readout.names)
    if several:
        columns["target"] = _named(figures, target, readout.names)
    columns |= headline
    for gate in verdict.rule.gates:
        columns |= {} if gate.limit is None else {gate.name: figures.checks[gate.name]}
    columns |= {"refer": verdict.referred, "reason": verdict.reason, "detail": verdict.detail}
    for at, name in enumerate(readout.names if several or settings.per_class else ()):
        columns |= {f"mean_{name}": figures.class_mean[:, at], f"std_{name}": figures.class_std[:, at]}
        if several and readout.name == "regression":
            columns |= {f"{end}_{name}": figures.values[end][:, at] for end in ("lower", "upper")}
    if figures.passes is not None:
        columns |= {f"pass_{t}": each for t, each in enumerate(figures.passes[rows, target].T, start=1)}
    if figures.area is not None and figures.area_std is not None:
        for at, name in enumerate(readout.predictions):
            columns |= {f"area_{name}": figures.area[:, at], f"area_std_{name}": figures.area_std[:, at]}
    columns |= {name: each.max(axis=1) for name, each in verdict.rule.further_measures(figures).items()}
    if settings.policy and (limit := settings.policy.set_limit) is not None:
        columns["prediction_set"] = _joined(
            figures, surprises(figures, readout) <= limit, readout.predictions
        )
    return columns | ({} if figures.pass_count is None else {"passes": figures.pass_count})


def _prediction(figures: Figures, readout: Task, mean: Array) -> Array | Coded:
    predicted = figures.predicted
    if predicted is None:
        return mean
    if readout.name == "segmentation":
        return _joined(figures, _classes_found(figures, readout), readout.predictions)
    if readout.name != "multilabel":
        return _named(figures, predicted[:, 0], readout.predictions)
    return _joined(figures, predicted.astype(bool), readout.names)


def _classes_found(figures: Figures, readout: Task) -> Array:
    """(B, K) bool: the classes that any pixel has; the background only where there is no other."""
    assert figures.claimed is not None
    claimed = figures.claimed[:, -len(readout.predictions) :]
    found = claimed.copy() if figures.area is None else figures.area > 0  # padding has no area
    found[:, 0] = ~found[:, 1:].any(axis=1)
    return found


def _joined(figures: Figures, chosen: Array, names: tuple[str, ...]) -> Coded:
    """(B, K) bool -> the names that each item has."""
    sets, codes = np.unique(np.packbits(chosen, axis=1), axis=0, return_inverse=True)
    texts = tuple(";".join(compress(names, each)) for each in np.unpackbits(sets, axis=1).tolist())
    return _named(figures, codes.ravel(), texts)


def _named(figures: Figures, codes: Array, names: tuple[str, ...]) -> Coded:
    return Coded(np.where(figures.finite, codes, len(names)), (*names, ""))


def _spread(values: Array, read: Array, filler: float) -> Array:
    """(G,) -> (B,)."""
    if len(values) == len(read):
        return values
    spread = np.full(len(read), filler, values.dtype)
    spread[read] = values
    return spread


def _text(name: str, column: Coded, items: Items, read: Array, for_check: Array) -> pa.Array:
    """`for_check` are the places of the items that only a spot check refers."""
    texts = [*column.texts, ""]
    codes = _spread(column.codes.astype(np.int32), read, len(column.texts))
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
    codes[list(own)] = np.arange(len(own)) + len(texts)
    return text_array([*texts, *own.values()]).take(from_numpy(codes, present))
