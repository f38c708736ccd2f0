import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from PIL import Image

import mcdcli
from mcdcli.inputs.images import kind
from mcdcli.inputs.images.source import ImageSource
from mcdcli.scoring.cluster import connection, driver, worker_health
from tests.scenes import (
    CANCER,
    DIGITS,
    IMAGES,
    SAMPLES,
    SURE,
    assert_same_rows,
    column,
    command,
    novelty_policy,
    patients,
    put,
    put_digits,
    rows_of,
    tiny_model,
    wait_for,
)
from tests.segmentation.study import brightness_model, write_study


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    """Not the workers' own, so relative paths must be resolved for them."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def short_shards(monkeypatch):
    """So that a few hundred images make a run with a middle."""
    monkeypatch.setattr(kind, "_MOST_IMAGES", 4)


def assert_as_local(cli, cluster, *arguments, status=0):
    remote = cli("score", *arguments, "--scheduler", cluster.address, "-q")
    local = cli("score", *arguments, "-q")
    assert (remote.exit_code, remote.stderr) == (status, local.stderr), remote.stderr
    assert_same_rows(rows_of(remote.stdout), rows_of(local.stdout))
    return rows_of(remote.stdout)


def after_first_result(monkeypatch, act):
    collect, pending = driver.Cluster._collect, [act]

    def collecting(*given):
        result = collect(*given)
        while pending:
            pending.pop()()
        return result

    monkeypatch.setattr(driver.Cluster, "_collect", collecting)


def test_images_equal_local_rows_and_each_worker_loads_once(cli, cluster):
    put_digits("in", [f"{number:03}.png" for number in range(300)])
    put("in/150.png", b"")
    before = cluster.loads("one"), cluster.loads("two")
    assert len(assert_as_local(cli, cluster, DIGITS, "in", status=3)) == 300
    assert (cluster.loads("one"), cluster.loads("two")) == (before[0] + 1, before[1] + 1)
    assert cluster.plugins() == []


def test_a_table_equals_local_rows(cli, cluster):
    put("t.csv", patients(9000).replace("R5000,", "R5000,x"))
    assert_as_local(cli, cluster, CANCER, "t.csv", "--keep", "label", "--only-referred", status=3)


def test_workers_need_none_of_the_models_files(cli, cluster, monkeypatch):
    import onnx

    from mcdcli.scoring.cluster.model_bundle import ModelBundle

    os.makedirs("model/weights")
    onnx.save(onnx.load(DIGITS), "model/a.onnx", save_as_external_data=True, location="weights/a.data")
    shutil.copy(DIGITS, "model/b.onnx")
    arguments = ["model/a.onnx", IMAGES, "--ensemble", "model/b.onnx", "--pixels", "unit"]
    local, pack = cli("score", *arguments), ModelBundle.pack
    monkeypatch.setattr(ModelBundle, "pack", lambda *given: (pack(*given), shutil.rmtree("model"))[0])
    remote = cli("score", *arguments, "--scheduler", cluster.address)
    assert remote.exit_code == local.exit_code == 0, remote.stderr
    assert_same_rows(rows_of(remote.stdout), rows_of(local.stdout))


def test_the_input_checks_and_the_second_opinion_work_there_too(cli, cluster):
    put_digits("known", [f"{number % 3}/{number}.png" for number in range(120)])
    flags = "--labels", "folders", "--refer-rate", 0.9, "--second-opinion", "-o", "policy.toml"
    assert cli("calibrate", DIGITS, "known", *flags).exit_code == 0
    rows = assert_as_local(cli, cluster, DIGITS, IMAGES, "--config", "policy.toml")
    assert "quality" in {row["reason"] for row in rows} and all(row["risk"] for row in rows)


def test_a_policy_travels_with_its_novelty_file(cli, cluster):
    rows = assert_as_local(cli, cluster, DIGITS, IMAGES, "--config", novelty_policy("policy.toml", 0.0))
    assert {row["reason"] for row in rows} == {"novel"}


def test_areas_and_maps_at_the_sources_size(cli, cluster, tmp_path):
    write_study(tmp_path, 5, (30, 50))
    flags = brightness_model(tmp_path / "m.onnx"), tmp_path / "images", "--areas", "--resize", "pad"
    rows = assert_as_local(cli, cluster, *flags)
    assert {float(row["area_skin"]) + float(row["area_lesion"]) for row in rows} == {30 * 50}
    cli("score", *flags, "--maps", "maps", "--maps-size", "source", "--scheduler", cluster.address)
    assert Image.open("maps/004.png.prediction.png").size == (50, 30)


def test_only_the_driver_writes_maps(cli, cluster):
    put("in/a.png", SURE)
    model = tiny_model("pixels.onnx", [1, 28, 28], "Sigmoid")
    flags = ["--task", "segmentation", "--pixels", "signed", "--maps", "maps"]
    assert cli("score", model, "in", *flags, "--scheduler", cluster.address).exit_code == 0
    assert sorted(os.listdir("maps")) == ["a.png.npz", "a.png.uncertainty.png"]  # here, not where workers run


def test_incremental_runs_may_switch_between_cluster_and_local(cli, cluster, shell):
    flags = ["--incremental", "-o", "r.csv", "-q"]
    for day, where in enumerate([[], ["--scheduler", cluster.address]]):
        put_digits("in", [f"{day}_{number}.png" for number in range(40)], seed=day)
        result = shell("score", DIGITS, "in", *flags, *where)
        assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    plain = rows_of(cli("score", DIGITS, "in").stdout)
    assert_same_rows(rows_of(Path("r.csv")), plain, but=("scored_at", "current"))


def test_only_a_window_of_shards_is_under_way(cli, cluster, monkeypatch):
    put_digits("in", [f"{number}.png" for number in range(160)])
    handed, seen, shards = [], [], ImageSource.shards
    monkeypatch.setattr(ImageSource, "shards", lambda *given: (handed.append(1) or s for s in shards(*given)))
    after_first_result(monkeypatch, lambda: seen.append(len(handed)))
    assert cli("score", DIGITS, "in", "--scheduler", cluster.address).exit_code == 0
    assert len(handed) == 40
    assert seen[0] <= 3 * 2 + 1


@pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs Linux's /proc/self/cwd")
def test_workers_that_cannot_see_the_images_are_an_error_not_rows(cli, cluster):
    put("in/a.png", SURE)
    result = cli("score", DIGITS, "/proc/self/cwd/in", "-o", "r.csv", "--scheduler", cluster.address)
    assert result.exit_code == 1
    assert "cannot read /proc/self/cwd/in/a.png" in result.stderr
    assert "same path" in result.stderr
    assert os.listdir() == ["in"]


def test_a_worker_of_another_version_is_refused(cli, cluster, monkeypatch):
    copy = shutil.copytree(Path(mcdcli.__file__).parent, "old/mcdcli")
    put(Path(copy, "version.py"), '__version__ = "0.0.1"\n')
    put_digits("in", [f"{number}.png" for number in range(200)])
    after_first_result(monkeypatch, lambda: cluster.add_workers("old", PYTHONPATH=os.path.abspath("old")))
    try:
        for _ in ("it joins in mid-run", "it is there from the start"):
            result = cli("score", DIGITS, "in", "--scheduler", cluster.address)
            assert result.exit_code == 1
            assert f"{cluster.workers()['old']} runs mcdcli 0.0.1" in result.stderr
    finally:
        cluster.kill("old")


def test_a_killed_drivers_model_is_cleared_away_by_the_next(cli, cluster):
    with subprocess.Popen(
        command(CANCER, "-", "--scheduler", cluster.address), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as run:
        try:
            run.stdin.write(patients(20_000).encode())
            (plugin,) = wait_for(cluster.plugins)
        finally:
            run.kill()
    clients = lambda dask_scheduler: list(dask_scheduler.clients)  # noqa: E731
    wait_for(lambda: plugin.removeprefix("mcdcli-") not in cluster.client.run_on_scheduler(clients))
    assert cli("score", DIGITS, IMAGES, "--scheduler", cluster.address).exit_code == 0
    assert cluster.plugins() == []


def test_losing_a_worker_then_all_then_the_scheduler(cli, machines, monkeypatch):
    cluster = machines()
    cluster.add_workers("one", "two")
    put_digits("in", [f"{number:03}.png" for number in range(400)])
    arguments = [DIGITS, "in"]
    monkeypatch.setattr(worker_health, "POLL_SECONDS", 0.2)

    def kill_a_worker_that_holds_shards():
        def held(dask_scheduler):  # one question, since a shard may finish between two
            worker = dask_scheduler.workers[dask_scheduler.aliases["one"]]
            return len(worker.processing) + len(worker.has_what)

        assert cluster.client.run_on_scheduler(held)
        cluster.kill("one")

    with monkeypatch.context() as patch:
        after_first_result(patch, kill_a_worker_that_holds_shards)
        assert len(assert_as_local(cli, cluster, *arguments)) == 400
    assert list(cluster.workers()) == ["two"]

    arguments += ["--scheduler", cluster.address, "-o", "r.csv"]
    with monkeypatch.context() as patch:
        patch.setattr(worker_health, "WORKER_SECONDS", 0.5)
        after_first_result(patch, lambda: cluster.kill("two"))
        for _ in ("they go in mid-run", "there are none from the start"):
            result = cli("score", *arguments)
            assert (result.exit_code, "has had no worker" in result.stderr) == (1, True)

    cluster.add_workers("three")
    with monkeypatch.context() as patch:
        patch.setattr(connection, "_FAREWELL_SECONDS", 0.2)

        def freeze():
            patch.setattr(connection, "ANSWER_SECONDS", 0.5)
            cluster.signal("scheduler", signal.SIGSTOP)

        after_first_result(patch, freeze)
        result = cli("score", *arguments)
        cluster.signal("scheduler", signal.SIGCONT)
        assert (result.exit_code, "no longer answers" in result.stderr) == (1, True), result.stderr

    monkeypatch.setattr(connection, "CONNECT_SECONDS", 2)
    after_first_result(monkeypatch, lambda: (cluster.client.close(), cluster.kill("scheduler")))
    result = cli("score", *arguments)
    assert (result.exit_code, "Lost the Dask scheduler" in result.stderr) == (1, True), result.stderr
    assert os.listdir() == ["in"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_as_the_manual_sets_it_up(cli, machines, shell):
    from distributed import Security

    manual = (SAMPLES.parent / "docs" / "unattended.md").read_text()
    subprocess.run(re.search("openssl .*", manual)[0].split(), check=True, capture_output=True)
    pem, key = os.path.abspath("dask.pem"), os.path.abspath("dask.key")
    security = Security(tls_ca_file=pem, tls_client_cert=pem, tls_client_key=key, require_encryption=True)
    cluster = machines(
        "--protocol", "tls", "--tls-ca-file", pem, "--tls-cert", pem, "--tls-key", key, security=security
    )
    cluster.add_workers("one")
    assert cluster.address.startswith("tls://127.0.0.1:")
    given = {"CA_FILE": pem, "CLIENT__CERT": pem, "CLIENT__KEY": key}
    environment = os.environ | {
        f"DASK_DISTRIBUTED__COMM__TLS__{name}": value for name, value in given.items()
    }
    result = shell("score", DIGITS, IMAGES, "-q", "--scheduler", cluster.address, env=environment)
    assert (result.returncode, result.stderr) == (0, "")
    assert column(result.stdout, "id") == sorted(os.listdir(IMAGES))
    without = cli("score", DIGITS, IMAGES, "--scheduler", cluster.address)
    assert (without.exit_code, "TLS" in without.stderr) == (1, True)


@pytest.mark.parametrize("listening", [False, True], ids=["closed", "silent"])
def test_a_scheduler_that_does_not_answer(cli, monkeypatch, listening):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.5)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        result = cli("score", DIGITS, IMAGES, "-o", "r.csv", "--scheduler", address)
    assert result.exit_code == 1
    assert result.stderr.startswith(f"error: The Dask scheduler at {address} does not answer")
    assert len(result.stderr.splitlines()) == 1
    assert os.listdir() == []


@pytest.mark.parametrize("address", ["", "127.0.0.1", "http://127.0.0.1:0", "tcp://127.0.0.1:port"])
def test_what_is_no_address_is_refused(cli, address):
    assert cli("score", DIGITS, IMAGES, "--scheduler", address).exit_code == 2
