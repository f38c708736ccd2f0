"""Models, masks and statistics put together: what the commands and the Python API score with."""

from mcdcli.sampling.loading import Predictor
from mcdcli.sampling.sampler import Observation, Sampler
from mcdcli.settings.cores import available_threads

__all__ = ["Observation", "Predictor", "Sampler", "available_threads"]
