"""Figures and verdicts as the columns that users see."""

from functools import cached_property

import numpy as np

from mcdcli.records import Array, Readout
from mcdcli.sampling.figures import Figures
from mcdcli.sampling.referral import Coded, Verdict, make_rule
from mcdcli.settings import Settings


class Scores:
    """One array of length B per result column, as attributes: `.mean`, `.std`, `.refer` and so on.

    An empty figure is NaN, empty text is "", and an empty `refer` (regression with no threshold) is None.
    """

    def __init__(self, table: "ScoreTable") -> None:
        self._table = table

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns, in the order of a results file."""
        return tuple(self._table.columns)

    def __len__(self) -> int:
        return len(self._table.figures.finite)

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_") or name not in self._table.columns:
            raise AttributeError(f"These scores have no column {name!r}.")
        column = self._table.columns[name]
        if name == "refer" and not self._table.verdict.rule.decides:
            column = np.where(self._table.verdict.referred, True, np.array(None))
        values = column.decode() if isinstance(column, Coded) else column
        setattr(self, name, values)
        return values

    def __dir__(self) -> list[str]:
        return ["columns", *self.columns]

    def __repr__(self) -> str:
        return f"<Scores of {len(self)} items: {', '.join(self.columns)}>"


class ScoreTable:
    """What the commands know of B scored items."""

    def __init__(self, figures: Figures, readout: Readout, settings: Settings) -> None:
        self.figures, self.readout, self._per_class = figures, readout, settings.per_class
        rule = make_rule(readout, settings)
        self.verdict = Verdict(rule, figures.values, figures.finite, figures.claimed, figures.novelty)

    @cached_property
    def columns(self) -> dict[str, Array | Coded]:
        """Every column but `id`, in order: (B,) floats with NaN for empty, text, and the boolean `refer`.

        Where `verdict.rule.decides` is false, a false `refer` stands for an empty cell.
        """
        figures, readout = self.figures, self.readout
        several = readout.task == "multilabel" or figures.values["std"].shape[1] > 1
        rows = np.arange(len(figures.finite))
        target = figures.values["std"].argmax(axis=1)
        headline = {
            name: each[rows, target] if several else each[:, 0] for name, each in figures.values.items()
        }
        columns: dict[str, Array | Coded] = {"prediction": self._prediction(headline["mean"])}
        if readout.positive:
            columns["top_class"] = self._named(figures.class_mean.argmax(axis=1), readout.names)
        if several:
            columns["target"] = self._named(target, readout.names)
        columns |= headline
        if figures.novelty is not None:
            columns["novelty"] = figures.novelty
        columns |= {
            "refer": self.verdict.referred,
            "reason": self.verdict.reason,
            "detail": self.verdict.detail,
        }
        for at, name in enumerate(readout.names if several or self._per_class else ()):
            columns |= {f"mean_{name}": figures.class_mean[:, at], f"std_{name}": figures.class_std[:, at]}
            if several and readout.task == "regression":
                columns |= {f"{end}_{name}": figures.values[end][:, at] for end in ("lower", "upper")}
        if figures.passes is not None:
            columns |= {f"pass_{t}": each for t, each in enumerate(figures.passes[rows, target].T, start=1)}
        return columns

    def _prediction(self, mean: Array) -> Array | Coded:
        predicted = self.figures.predicted
        if predicted is None:
            return mean
        if self.readout.task != "multilabel":
            return self._named(predicted[:, 0], self.readout.predictions)
        sets, codes = np.unique(predicted.astype(bool), axis=0, return_inverse=True)
        names = np.array(self.readout.names)
        return self._named(codes.ravel(), tuple(";".join(names[chosen]) for chosen in sets))

    def _named(self, codes: Array, names: tuple[str, ...]) -> Coded:
        return Coded(np.where(self.figures.finite, codes, len(names)), (*names, ""))
