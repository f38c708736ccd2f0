"""Where a request's shards are scored: on this machine's threads, or on a Dask cluster."""

import importlib.util
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from mcdcli.errors import UsageError
from mcdcli.records import Shapes
from mcdcli.scoring.pipeline import Pipeline, Remote
from mcdcli.scoring.request import Request


def load_pipeline(request: Request) -> Pipeline:
    """A cluster's driver loads the model only to check it and learn its shapes, so it needs no GPU."""
    settings = request.settings
    return Pipeline(request.model, replace(settings, device="cpu") if request.options.scheduler else settings)


def open_remote(request: Request, shapes: Shapes) -> AbstractContextManager[Remote | None]:
    if request.options.scheduler is None:
        return nullcontext()
    if importlib.util.find_spec("distributed") is None:
        raise UsageError("--scheduler needs Dask; install it with: pip install 'mcdcli[cluster]'")
    from mcdcli.scoring.cluster.driver import open_cluster

    return open_cluster(request, shapes)
