"""Pictures that are blank; and those more blurred, dark, bright, flat or noisy than ordinary ones."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from mcdcli.cases.grouping import Cases
from mcdcli.checks.check import InputCheck
from mcdcli.checks.envelope import ordinary, upper_limits
from mcdcli.checks.picture_statistics import STATISTICS, statistics_of
from mcdcli.errors import warn
from mcdcli.inputs.findings import Findings
from mcdcli.sampling.referral import shown_apart
from mcdcli.settings.policy import StoredCheck
from mcdcli.types import BLANK_SPAN, Array, Finding, Items

_GAP = 1.4  # on a scale of logarithms, where tails are short
_SIDES = np.array([1 if each.too_high else -1 for each in STATISTICS])
_REMEDIES = {
    "blank": "check the lens cap, the flash and the export",
    "blurred": "check the focus, and hold the camera still",
    "dark": "raise the exposure or the flash",
    "bright": "lower the exposure, and look for glare",
    "low contrast": "clean the lens, and look for haze or stray light",
    "noisy": "lower the gain, and use more light",
}
_READING_REMEDIES = {
    "of unknown scale": "give the stored values that mean black and white with --levels",
    "short of data": "crop them to where they have data",
    "short of a channel": "export them with every channel that the model takes",
}


class Quality(InputCheck):
    name, in_words = "quality", "a picture's quality is unusual"
    counted = "for their quality"
    advice = (
        "A poor picture, on which the model may be sure and wrong.",
        "Have it taken again, or judge it yourself.",
    )

    @staticmethod
    def signals(items: Items) -> Array | None:
        if items.greys is None:
            return None
        measured = [(*statistics_of(grey), *grey.shape) for grey in items.greys]
        return np.array(measured).reshape(-1, len(STATISTICS) + 2)

    @classmethod
    def fit(cls, values: Array, columns: Sequence[str], rate: float, cases: Cases | None = None) -> Self:
        values, sizes = np.hsplit(values, [len(STATISTICS)])
        units = np.array([each.least_unit for each in STATISTICS])
        logs = np.log(values) * _SIDES
        usual = ordinary(logs, units, _GAP)
        limits = np.exp(upper_limits(logs[usual], units, rate, cases and cases.among(usual)) * _SIDES)
        rows = [
            {
                "fault": each.fault,
                "by": each.name,
                "usual": float(f"{usual:.4g}"),
                "limit": float(f"{limit:.5g}"),
            }
            for each, usual, limit in zip(STATISTICS, np.median(values, axis=0), limits, strict=True)
        ]
        rows[0]["measured-at"] = np.median(sizes, axis=0).astype(int).tolist()
        return cls(StoredCheck(limits=rows))

    def was_measured_at(self, size: Sequence[int]) -> bool:
        """Tell whether calibration's grey copies had this height and width. Sharpness depends on it."""
        return self.stored.limits[0].get("measured-at") == list(size)

    def quantities(self) -> list[str]:
        return [each.name for each in STATISTICS]

    def find(self, values: Array) -> Findings:
        usual, limits = (np.array([row[key] for row in self.stored.limits]) for key in ("usual", "limit"))
        excess = np.log(values[:, : len(STATISTICS)] / usual) / np.log(limits / usual)
        found = {}
        for row in np.flatnonzero((excess > 1).any(axis=1)).tolist():
            worst = STATISTICS[at := excess[row].argmax()]
            value, limit = shown_apart(values[row, at], limits[at])
            words = f"{worst.name} {value} {'>' if worst.too_high else '<'} {limit}; {_REMEDIES[worst.fault]}"
            found[row] = Finding(self.name, f"{worst.fault}: {words}", (worst.fault,))
        return found

    @staticmethod
    def find_without_limits(items: Items) -> Findings | None:
        if items.extremes is None:
            return None
        found = {}
        for row in np.flatnonzero(items.extremes[:, 1] - items.extremes[:, 0] <= BLANK_SPAN).tolist():
            words = "levels only from {} to {}".format(*items.extremes[row])
            found[row] = Finding(Quality.name, f"blank: {words}; {_REMEDIES['blank']}", ("blank",))
        return found

    def cannot_judge(self, items: Items) -> None:
        if items.pictures is None:
            super().cannot_judge(items)
        warn(
            "These arrays were resized or cut, so the policy's limits for blur, noise and exposure cannot "
            "judge them, and its promise may not hold. Give the pictures themselves to score_inputs."
        )

    @staticmethod
    def alarm(subject: str) -> str:
        if subject in _READING_REMEDIES:
            return f"are {subject}: {_READING_REMEDIES[subject]}."
        return f"are {subject}: {_REMEDIES[subject]}. If the camera has changed, calibrate again."
