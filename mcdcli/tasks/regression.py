"""One or more values an item."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

from mcdcli.errors import UsageError
from mcdcli.tasks.task import Task, Thresholds
from mcdcli.types import MEASURES, Array

_MEASURES = MEASURES[:4]  # the others need probabilities
_SETTINGS = ("target_mean", "target_std", "tau", "noise_std", "variance_head")


def implies_regression(settings: object) -> bool:
    """Tell whether a setting is given that only a regression has."""
    return any(getattr(settings, name) for name in _SETTINGS)


class Regression(Task):
    name = "regression"
    predicts_classes = False
    separate_outputs = True
    output_columns = ("mean", "std", "lower", "upper")

    @property
    def has_several_outputs(self) -> bool:
        return len(self.names) > 1

    @classmethod
    def default_thresholds(cls, shifted: bool = False, has_areas: bool = False) -> Thresholds:
        return ()  # no limit suits every unit

    @property
    def default_measure(self) -> str:
        return "total" if self.has_variance else "std"

    @property
    def one_pass_measure(self) -> str | None:
        return "aleatoric" if self.has_variance else None

    def check_measure(self, measure: str, flag: str) -> None:
        if measure not in _MEASURES:
            raise UsageError(f"Regression has no {measure}; {flag} takes {', '.join(_MEASURES)}.")

    def check_target(self, flags: Mapping[str, Any]) -> None:
        super().check_target(flags)
        if flags["max_error"] and not flags["tolerance"]:
            raise UsageError(
                "For regression, --max-error needs --tolerance X: how far off an answer may be and still "
                "count as right, in original units."
            )
        if len(flags["tolerance"]) not in (0, 1, len(self.names)):
            raise UsageError(f"--tolerance takes one value, or one for each of {len(self.names)} outputs.")

    def is_wrong(self, predicted: Array, truth: Array, tolerance: Sequence[float] = ()) -> Array:
        """Return which answers are further off than the tolerance. With no tolerance, none is."""
        too_far = abs(predicted - truth) > (tolerance or math.inf)
        return cast(Array, too_far.any(axis=1))

    def is_uncovered(self, region: Array, truth: Array) -> Array:
        """Return which values lie outside their interval. `region` is (N, L, 2): the lower and the upper end."""
        outside: Array = (truth < region[..., 0]) | (truth > region[..., 1])
        return outside
