import os
import re
import time

import pytest

from mcdcli.monitoring.gauges import GAUGES
from mcdcli.scoring.incremental.ledger import open_ledger
from tests.scenes import DIGITS, DOUBTFUL, IMAGES, SAMPLES, SURE, put


def gauges(path):
    lines = [line for line in path.read_text().splitlines() if not line.startswith("# ")]
    samples = [re.fullmatch(r'mcdcli_(\w+)\{name="(?:[^"\\]|\\["\\n])*"\} ([\d.]+)', line) for line in lines]
    return {sample[1]: float(sample[2]) for sample in samples}


def test_gauges_of_a_good_run(cli, tmp_path):
    for name, content in {"a": SURE, "b": SURE, "c": DOUBTFUL, "d": b""}.items():
        put(tmp_path / "in" / f"{name}.png", content)
    metrics, began = tmp_path / 'odd "name\\.prom', time.time()
    assert cli("score", DIGITS, tmp_path / "in", "--metrics-file", metrics).exit_code == 3
    found = gauges(metrics)
    assert list(found) == list(GAUGES)
    assert [found[f"items_{kind}"] for kind in ("scored", "referred", "failed")] == [3, 2, 1]
    assert began <= found["last_run_timestamp_seconds"] == found["last_success_timestamp_seconds"]
    assert 0 < found["duration_seconds"] <= time.time() - began + 0.001
    assert found["exit_status"] == 3
    assert metrics.read_text().count(" gauge\n") == len(GAUGES)
    assert metrics.stat().st_mode == put(tmp_path / "other", "").stat().st_mode  # the collector must read it


@pytest.mark.parametrize(("wrong", "status"), [(["missing-folder"], 1), ([IMAGES, "-T", "1"], 2)])
def test_a_failed_run_keeps_the_last_success(cli, tmp_path, wrong, status):
    metrics = tmp_path / "m.prom"
    cli("score", DIGITS, *wrong, "--metrics-file", metrics)
    assert gauges(metrics)["last_success_timestamp_seconds"] == 0
    cli("score", DIGITS, IMAGES, "--metrics-file", metrics)
    good = gauges(metrics)
    assert cli("score", DIGITS, *wrong, "--metrics-file", metrics).exit_code == status
    bad = gauges(metrics)
    assert bad["exit_status"] == status
    assert bad["last_run_timestamp_seconds"] > bad["last_success_timestamp_seconds"]
    assert bad["last_success_timestamp_seconds"] == good["last_success_timestamp_seconds"]


def test_an_idle_run_is_a_success_and_counts_what_waits(cli, tmp_path):
    put(tmp_path / "in" / "new.png", SURE, age=0)
    flags = [
        "--incremental",
        "-o",
        tmp_path / "r.csv",
        "--settle",
        600,
        "--metrics-file",
        tmp_path / "m.prom",
    ]
    assert cli("score", DIGITS, tmp_path / "in", *flags).exit_code == 0
    found = gauges(tmp_path / "m.prom")
    assert (found["items_scored"], found["files_waiting"]) == (0, 1)
    assert found["last_success_timestamp_seconds"] > 0


def test_a_locked_out_run_leaves_the_file_to_the_other(cli, tmp_path):
    flags = ["--incremental", "-o", tmp_path / "r.csv", "--metrics-file", tmp_path / "m.prom"]
    with open_ledger(tmp_path / "r.csv.state"):
        assert cli("score", DIGITS, IMAGES, *flags).exit_code == 75
    assert not (tmp_path / "m.prom").exists()


def test_it_overwrites_no_other_file(cli, tmp_path):
    picture = put(tmp_path / "a.png", SURE)
    assert cli("score", DIGITS, picture, "--metrics-file", picture).exit_code == 2
    assert (
        cli(
            "score", DIGITS, picture, "-o", tmp_path / "r.csv", "--metrics-file", tmp_path / "r.csv"
        ).exit_code
        == 2
    )
    assert picture.read_bytes() == SURE
    assert os.listdir(tmp_path) == ["a.png"]


def test_the_manual_names_every_gauge():
    manual = (SAMPLES.parent / "docs" / "unattended.md").read_text()
    assert [gauge for gauge in GAUGES if f"`mcdcli_{gauge}`" not in manual] == []
