"""Monte Carlo dropout for ONNX, TorchScript and torch.export models.

The names in `__all__` are the public API. Every submodule is private.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from mcdcli.errors import McdcliError, McdcliWarning, UsageError
from mcdcli.version import __version__

if TYPE_CHECKING:
    from mcdcli.api import adapt, audit, calibrate, evaluate, inspect, report, score
    from mcdcli.scorer import Scorer, model_precision, summarize
    from mcdcli.scoring.scores import Scores

__all__ = [
    "McdcliError",
    "McdcliWarning",
    "Scorer",
    "Scores",
    "UsageError",
    "__version__",
    "adapt",
    "audit",
    "calibrate",
    "evaluate",
    "inspect",
    "model_precision",
    "report",
    "score",
    "summarize",
]

# ONNX Runtime reads this when it is first imported, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` does not wait for NumPy.
    if name in __all__:
        api = importlib.import_module("mcdcli.api")
        return getattr(api if name in api.FLAGS else importlib.import_module("mcdcli.scorer"), name)
    raise AttributeError(f"module 'mcdcli' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
