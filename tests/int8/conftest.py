from types import SimpleNamespace

import pytest

import mcdcli
from mcdcli.int8.calibration import trial
from tests.int8.study import SETTINGS, model_file, write_pictures


@pytest.fixture(scope="module", autouse=True)
def faster():
    """These networks are too small to gain, and no test may depend on a clock. Gives the real measure."""
    real = trial.time_ratio
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trial, "time_ratio", lambda *_: 0.5)
        yield real


@pytest.fixture(scope="module")
def study(tmp_path_factory, faster):
    folder = tmp_path_factory.mktemp("int8")
    made = SimpleNamespace(model=model_file(folder), images=folder / "images", labels=folder / "labels.csv")
    made.frame, made.policy = write_pictures(made.images, 200), folder / "policy.toml"
    made.frame.to_csv(made.labels, index=False)
    made.found = mcdcli.calibrate(
        made.model, made.images, made.labels, output=made.policy, max_miss=0.2, int8=True, novelty=0.05,
        second_opinion=True, **SETTINGS,
    )  # fmt: skip
    return made


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
