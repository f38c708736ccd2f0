from pathlib import Path

import pytest

from tests.scenes import DIGITS


@pytest.fixture
def update(cli, tmp_path, monkeypatch):
    """update(*flags) is an incremental run from the folder `in` to `r.csv`, in a working folder of its own."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()

    def run(*flags, model=DIGITS, inputs=("in",), output="r.csv", status=0, **options):
        result = cli("score", model, *inputs, "--incremental", "-o", output, *flags, **options)
        assert result.exit_code == status, result.stderr
        return result

    return run


@pytest.fixture
def scored(monkeypatch):
    """Counts the models that are loaded and the items that they are given."""
    from mcdcli.sampling.loaded_model import LoadedModel
    from mcdcli.sampling.sampler import Sampler

    class Counts:
        def __init__(self):
            self.loads, self.items = [], []

        def take(self):
            found = len(self.loads), sum(self.items)
            self.__init__()
            return found

    counts, load, run = Counts(), LoadedModel.__init__, Sampler.run
    monkeypatch.setattr(LoadedModel, "__init__", lambda *given: counts.loads.append(1) or load(*given))
    monkeypatch.setattr(
        Sampler, "run", lambda self, x, *rest: counts.items.append(len(x)) or run(self, x, *rest)
    )
    return counts
