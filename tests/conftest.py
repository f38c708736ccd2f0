import os
import subprocess
import sys
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Tests neither read the user's settings nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("MCDCLI_")]:
            patch.delenv(name)
        patch.setenv("MCDCLI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def on_the_cpu(private_environment):
    """A test that names no device means the CPU, also in the processes that it starts. Gives the real probe."""
    from mcdcli.models.gpu import choosing

    probe = choosing.may_have_nvidia_gpu
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MCDCLI_DEVICE", "cpu")
        patch.setattr(choosing, "may_have_nvidia_gpu", lambda: False)  # for Settings that are made by hand
        yield probe


@pytest.fixture
def any_device(on_the_cpu, monkeypatch):
    """`--device auto` is the default again, and looks at this machine."""
    monkeypatch.delenv("MCDCLI_DEVICE")
    monkeypatch.setattr("mcdcli.models.gpu.choosing.may_have_nvidia_gpu", on_the_cpu)


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def samples():
    return ROOT / "sample_models"


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    from tests.clinic import make_clinic

    return make_clinic(tmp_path_factory.mktemp("clinic"))


@pytest.fixture(scope="session")
def shell():
    """Run the command in a process of its own: shell("score", model, folder, cwd=..., input=...)."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "mcdcli", *map(str, arguments)]
        return subprocess.run(command, **{"capture_output": True, "text": True, "timeout": 300, **options})

    return run


@pytest.fixture(scope="session")
def cli():
    """Run the command in this process, which is quicker: the result has exit_code, stdout and stderr."""
    from typer.testing import CliRunner

    from mcdcli.cli.app import build_app

    return lambda *arguments, **options: CliRunner().invoke(build_app(), list(map(str, arguments)), **options)
