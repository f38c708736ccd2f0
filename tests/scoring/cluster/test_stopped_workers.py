"""Workers that are stopped, hang or are merely slow, with the deadlines cut to seconds."""

import os
import signal
import sys
from pathlib import Path

import cloudpickle
import pytest

from mcdcli.inputs.images import kind
from mcdcli.scoring.cluster import connection, worker_health
from tests.scenes import DIGITS, assert_same_rows, put_digits, rows_of, wait_for
from tests.scoring.cluster.test_cluster import after_first_result

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs SIGSTOP")
SILENCE = 2
cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import the tests


@pytest.fixture(scope="module", autouse=True)
def imported(cluster):
    """Which takes longer than the deadlines here."""
    cluster.client.run(exec, "import mcdcli.scoring.cluster.worker, mcdcli.models.onnx.runtime", {})


@pytest.fixture(autouse=True)
def impatient(tmp_path, monkeypatch, cluster):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kind, "_MOST_IMAGES", 4)
    monkeypatch.setattr(connection, "_FAREWELL_SECONDS", 0.3)
    for name, seconds in {"POLL": 0.2, "SILENT": SILENCE, "WORKER": 0.5}.items():
        monkeypatch.setattr(worker_health, f"{name}_SECONDS", seconds)
    put_digits("in", [f"{number:03}.png" for number in range(120)])
    yield
    for name in ("one", "two"):
        cluster.signal(name, signal.SIGCONT)
    cluster.client.run(mend)


def hamper(step, seconds, hold_the_lock=False):
    """On a worker: the next call of Pipeline's `step` takes longer."""
    import ctypes
    import threading

    from mcdcli.scoring.pipeline import Pipeline

    usual, go_on, waiting = getattr(Pipeline, step), threading.Event(), [seconds]

    def slow(*given):
        while waiting:
            (ctypes.PyDLL(None).sleep if hold_the_lock else go_on.wait)(waiting.pop())
        return usual(*given)

    setattr(Pipeline, step, slow)
    Pipeline.mend = lambda: (setattr(Pipeline, step, usual), go_on.set())


def mend():
    from mcdcli.scoring.pipeline import Pipeline

    if hasattr(Pipeline, "mend"):
        Pipeline.mend()
        del Pipeline.mend


def warnings_of_a_whole_run(cli, cluster):
    remote = cli("score", DIGITS, "in", "--scheduler", cluster.address, "-q")
    assert remote.exit_code == 0, remote.stderr
    rows = rows_of(remote.stdout)
    assert [row["id"] for row in rows] == sorted(os.listdir("in"))
    assert_same_rows(rows, rows_of(cli("score", DIGITS, "in", "-q").stdout))
    return remote.stderr.splitlines()


def stop_when_loaded(cluster, monkeypatch, names, holding=lambda address: True):
    before = {name: cluster.loads(name) for name in names}

    def stop():
        wait_for(lambda: all(cluster.loads(name) > before[name] for name in names))
        wait_for(lambda: holding(cluster.workers()[names[0]]))
        for name in names:
            cluster.signal(name, signal.SIGSTOP)

    monkeypatch.setattr(worker_health, "LOADING_SECONDS", 2)
    after_first_result(monkeypatch, stop)


def test_a_stopped_workers_shards_go_elsewhere_even_those_it_finished(cli, cluster, monkeypatch):
    stop_when_loaded(cluster, monkeypatch, ["one"], lambda address: cluster.client.has_what()[address])
    (warning,) = warnings_of_a_whole_run(cli, cluster)
    assert warning.startswith(f"warning: The worker one ({cluster.workers()['one']}) has been silent for")


def test_a_worker_that_was_stopped_before_the_run(cli, cluster, monkeypatch):
    monkeypatch.setattr(worker_health, "LOADING_SECONDS", 2)
    cluster.signal("two", signal.SIGSTOP)
    (warning,) = warnings_of_a_whole_run(cli, cluster)
    assert warning.startswith(f"warning: The worker two ({cluster.workers()['two']}) has been silent for")


def test_a_worker_that_resumes_is_used_again_and_repeats_no_row(cli, cluster, monkeypatch):
    address, heard, call, delivering = (
        cluster.workers()["one"],
        worker_health.WorkerHealth.note_reply,
        worker_health.WorkerHealth.poll,
        [],
    )

    def calling(self, *given):
        call(self, *given)
        if self.in_trouble and not delivering:
            cluster.signal("one", signal.SIGCONT)
            # The remaining shards take less time than lies between two polls.
            monkeypatch.setattr(worker_health, "POLL_SECONDS", 0)
            delivering.append(None)
        elif delivering and self.in_trouble:
            wait_for(lambda: call(self, *given) or not self.in_trouble)

    def hearing(self, worker, seconds):
        if delivering:
            delivering.append(worker)
        heard(self, worker, seconds)

    monkeypatch.setattr(worker_health.WorkerHealth, "poll", calling)
    monkeypatch.setattr(worker_health.WorkerHealth, "note_reply", hearing)
    stop_when_loaded(cluster, monkeypatch, ["one"])
    assert len(warnings_of_a_whole_run(cli, cluster)) == 1
    assert address in delivering[-12:]


def test_with_no_other_worker_the_run_ends_and_names_them(cli, cluster, monkeypatch):
    Path("r.csv").write_text("earlier\n")
    stop_when_loaded(cluster, monkeypatch, ["one", "two"])
    for _ in ("they stop in mid-run", "they are stopped from the start"):
        result = cli("score", DIGITS, "in", "--scheduler", cluster.address, "-o", "r.csv", "-q")
        error = result.stderr.splitlines()[-1]
        assert result.exit_code == 1
        assert error.startswith("error: The worker") and "has been silent" in error
        assert all(address in error for address in cluster.workers().values())
        assert Path("r.csv").read_text() == "earlier\n"


def test_a_shard_that_hangs_on_a_live_worker_goes_elsewhere(cli, cluster, monkeypatch):
    monkeypatch.setattr(worker_health, "SHARD_SECONDS", 1)
    monkeypatch.setattr(worker_health, "LOADING_SECONDS", 0.2)
    monkeypatch.setattr(worker_health, "_SLOWDOWN", 2)
    monkeypatch.setattr(worker_health, "SILENT_SECONDS", 30)
    cluster.client.run(hamper, "work", 60, workers=[cluster.workers()["one"]])
    (warning,) = warnings_of_a_whole_run(cli, cluster)
    assert "The worker one" in warning and "on one shard" in warning


def test_a_shard_that_outlasts_the_silence_is_no_stopped_worker(cli, cluster, monkeypatch):
    monkeypatch.setattr(worker_health, "LOADING_SECONDS", 0.5)
    monkeypatch.setattr(worker_health, "SHARD_SECONDS", 1)  # and where all shards are heavy, none is late
    cluster.client.run(hamper, "work", SILENCE + 3)
    assert warnings_of_a_whole_run(cli, cluster) == []


def test_a_load_that_stalls_the_heartbeat_is_no_stopped_worker(cli, cluster, monkeypatch):
    monkeypatch.setattr(worker_health, "SHARD_SECONDS", 1)
    cluster.client.run(hamper, "nothing", SILENCE + 3, True, workers=[cluster.workers()["one"]])
    assert warnings_of_a_whole_run(cli, cluster) == []
