"""Prediction sets: the predicted class, and every other that is likely enough."""

import numpy as np

from mcdcli.records import Array
from mcdcli.sampling.figures import Figures
from mcdcli.tasks import Task


def surprises(figures: Figures, readout: Task) -> Array:
    """(B, C) over `readout.predictions`: -log of the probability, but 0 for the prediction, which is always in."""
    assert figures.predicted is not None
    positive = figures.values["mean"]
    probabilities = np.hstack([1 - positive, positive]) if readout.name == "binary" else figures.class_mean
    found = 0 - np.log(np.clip(probabilities, 1e-300, 1))
    np.put_along_axis(found, figures.predicted, 0, axis=1)
    return np.asarray(found)
