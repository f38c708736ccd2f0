"""A results table, with what it says of the run behind it."""

import posixpath
import re
from collections import Counter
from datetime import datetime
from functools import cached_property

import numpy as np
import pyarrow as pa

from mcdcli.arrow import to_texts
from mcdcli.errors import UsageError
from mcdcli.records import AREA, FURTHER_MEASURES, MEASURES, Array
from mcdcli.results.record import Record
from mcdcli.sampling.referral import default_thresholds
from mcdcli.segmentation.columns import area_classes, found_in
from mcdcli.settings.declarations import FOLDERS

_THRESHOLD = re.compile(rf"(?:^|: )({'|'.join(MEASURES + FURTHER_MEASURES)}) \S+ > ([-+.e\d]+)")


class Results:
    """The task and the rule come from the record. Only where there is none are they read off the rows."""

    def __init__(self, table: pa.Table, record: Record | None = None) -> None:
        self.table, self.record = table, record
        names: list[str] = table.column_names
        self.own, further = names[: names.index("detail") + 1], names[names.index("detail") + 1 :]
        figures = [name for name in further if pa.types.is_floating(table[name].type)]
        self.own += [name for name in FURTHER_MEASURES if name in figures]
        self.per_class = [name.removeprefix("mean_") for name in figures if name.startswith("mean_")]
        self._area_classes = area_classes(figures)
        self.pass_columns = [name for name in figures if re.fullmatch(r"pass_\d+", name)]
        self.kept = [name for name in further if name not in (*figures, "scored_at", "current")]
        self.reasons = np.array(self.texts("reason"), dtype=str)
        self.referred: Array = table["refer"].fill_null(False).to_numpy()

    def __len__(self) -> int:
        return len(self.table)

    def texts(self, name: str, rows: Array | None = None) -> list[str]:
        column = self.table[name] if rows is None else self.table[name].take(rows)
        return to_texts(column.cast(pa.string()))

    @cached_property
    def ids(self) -> list[str]:
        return self.texts("id")

    def cells(self, name: str) -> list[str] | None:
        """The cells of a kept column, or each id's folder. None if there is no such column."""
        if name in self.kept:
            return self.texts(name)
        return [posixpath.basename(posixpath.dirname(each)) for each in self.ids] if name == FOLDERS else None

    @property
    def is_whole(self) -> bool:
        """False where the rows that were let through were not written."""
        return not (self.record.only_referred if self.record else self.referred.all())

    def figures(self, name: str) -> Array:
        return np.asarray(self.table[name].cast(pa.float64()).to_numpy())

    @cached_property
    def predictions(self) -> Array:
        return np.array(self.texts("prediction"), dtype=str)

    @cached_property
    def task(self) -> str:
        if self.record:
            return self.record.readout.task
        if "entropy" not in self.own:
            return "regression"
        if self.area_classes:
            return "segmentation"
        if "target" in self.own:
            return "multilabel"
        return "binary" if "top_class" in self.own or self._looks_binary() else "multiclass"

    def _looks_binary(self) -> bool:
        if self.per_class:
            return len(self.per_class) == 2
        scored = np.isfinite(self.figures("mean"))
        if not scored.any() or len(set(self.predictions[scored])) > 2 or len(self._given_mean()) > 1:
            return False
        p = np.clip(self.figures("mean")[scored], 1e-300, 1 - 1e-16)
        two_sided = -p * np.log(p) - (1 - p) * np.log1p(-p)
        return bool(np.allclose(self.figures("entropy")[scored], two_sided, rtol=1e-4, atol=2e-5))

    def _given_mean(self) -> list[str]:
        """The predicted classes whose own probability `mean` is. In a binary task, the positive one."""
        mean = self.figures("mean")
        own = (np.abs(1 - mean - self.figures("least_confidence")) < 1e-4) & (np.abs(mean - 0.5) > 1e-3)
        return sorted(set(self.predictions[own].tolist()))

    @cached_property
    def positive_class(self) -> str | None:
        if self.task != "binary":
            return None
        if self.record:
            return self.record.readout.predictions[1]
        if "top_class" in self.own:
            return "positive"
        return next(iter(self.per_class[1:] or self._given_mean()), None)

    @cached_property
    def thresholds(self) -> dict[str, float]:
        """The one that referred most first."""
        if self.record is None:
            return self.quoted_thresholds
        limits = self.record.values["threshold"]
        if limits is None:
            limits = () if self.task == "regression" else self.default_thresholds
        return dict(sorted(limits, key=lambda each: -(self.figures(each[0]) > each[1]).sum()))

    @property
    def default_thresholds(self) -> tuple[tuple[str, float], ...]:
        is_shifted = "borderline" in self.own and (not self.record or "borderline" in self.record.values)
        return default_thresholds(is_shifted, bool(self.area_classes))

    @cached_property
    def area_classes(self) -> list[str]:
        """Those of `--areas`. A `--rescore` may have left columns that the current rows do not fill."""
        scored = self.current & np.isfinite(self.figures("mean"))
        return [name for name in self._area_classes if np.isfinite(self.figures(AREA + name)[scored]).all()]

    @cached_property
    def areas(self) -> Array:
        """(N, K) for the `area_classes`."""
        return np.stack([self.figures(AREA + name) for name in self.area_classes], axis=1)

    @cached_property
    def found(self) -> Array:
        """As `predictions`; but with `--areas`, what was found anywhere in the image."""
        if not self.area_classes:
            return self.predictions
        return np.array([found_in(each, self.area_classes) for each in self.areas.tolist()], dtype=str)

    @cached_property
    def foreground(self) -> Array:
        """(N,) the area of all but the first class; NaN without `--areas`."""
        return np.asarray(self.areas[:, 1:].sum(axis=1)) if self.area_classes else np.full(len(self), np.nan)

    @cached_property
    def quoted_thresholds(self) -> dict[str, float]:
        """Those in `detail`."""
        details = self.texts("detail", np.flatnonzero((self.reasons == "uncertain") & self.current))
        quoted = Counter(found.groups() for found in map(_THRESHOLD.search, details) if found)
        return {measure: float(limit) for (measure, limit), _ in quoted.most_common()}

    @cached_property
    def current(self) -> Array:
        """(N,) bool: false for a row whose item was scored anew."""
        if "current" not in self.table.column_names:
            return np.ones(len(self), bool)
        return np.asarray(self.table["current"].fill_null(True).to_numpy())

    def adds(self, column: str, *settings: str) -> bool:
        """Whether the run added this column, by one of these settings. It may be a kept one of the same name."""
        return column in self.kept and (self.record is None or bool(self.record.values.keys() & settings))

    @cached_property
    def cases(self) -> list[str] | None:
        """None unless the run had --case, or `open_results` was given it."""
        return self.texts("case") if self.adds("case", "case", "case_pattern") else None

    @cached_property
    def spot_checks(self) -> Array:
        """(N,) bool: the rows that --spot-check picked."""
        if not self.adds("spot_check", "spot_check"):
            return np.zeros(len(self), bool)
        return np.array([cell.lower() == "true" for cell in self.texts("spot_check")], bool)

    @cached_property
    def times(self) -> Array:
        """`scored_at` in seconds. A row with no legible time counts as new, so that it is never hidden."""
        texts = self.texts("scored_at")
        seconds = {text: seconds_of(text, np.inf) for text in set(texts)}
        return np.array([seconds[text] for text in texts], dtype=np.float64)

    def scored_since(self, since: datetime | None) -> Array:
        if since is None:
            return np.ones(len(self), bool)
        if "scored_at" not in self.table.column_names:
            raise UsageError(
                "--since needs the column scored_at, which score --incremental writes; leave it out."
            )
        return self.times >= int(since.timestamp())


def seconds_of(text: str, otherwise: float) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return otherwise
