"""Split conformal, with the rank raised until the coverage holds at the stated confidence."""

import numpy as np

from mcdcli.calibration import risk_control, shortfall
from mcdcli.calibration.risk_control import RiskItems
from mcdcli.calibration.sample import Split
from mcdcli.calibration.targets import Target
from mcdcli.records import Array
from mcdcli.sampling.figures import Figures
from mcdcli.sampling.parts import take
from mcdcli.sampling.sets import surprises
from mcdcli.tasks import Task


def covering_limit(
    figures: Figures, truth: Array, readout: Task, split: Split, target: Target
) -> tuple[float, tuple[int, int]]:
    """The intervals' scale, or the sets' limit; and how many of how many tested cases it leaves uncovered."""
    if target.of_sets:
        misfit = np.take_along_axis(surprises(figures, readout), truth, axis=1)[:, 0]
    else:
        spread = np.sqrt(np.maximum(figures.values["total"], 1e-100))
        misfit = (np.abs(truth - figures.values["mean"]) / spread).max(axis=1)
    highest, unused = split.strata.cases.highest, np.zeros(len(split.strata.cases), bool)
    every = RiskItems(highest(misfit), highest(~split.known), unused, unused, groups=split.strata.groups)
    tested = take(every, split.tested[~highest(~figures.finite)[split.tested]])
    limit = risk_control.limit_for_parts(tested, target.allowed_rate, target.confidence)
    if limit is None:
        raise shortfall.explained(tested, target, split.counts)
    return limit, (int((tested.forced | (tested.measure > limit)).sum()), len(tested))
