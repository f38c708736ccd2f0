"""Models, masks and statistics put together: what the commands and the Python API score with."""

from mcdcli.predictor.loading import Predictor
from mcdcli.predictor.sampler import Observation, Sampler
from mcdcli.predictor.threads import available_threads

__all__ = ["Observation", "Predictor", "Sampler", "available_threads"]
