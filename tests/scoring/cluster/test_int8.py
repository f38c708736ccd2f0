"""A policy's int8 trunk travels to the workers."""

import mcdcli
from mcdcli.int8.calibration import trial
from tests.int8.study import SETTINGS, model_file, write_pictures
from tests.scenes import assert_same_rows, rows_of


def test_a_cluster_gives_the_int8_rows(cli, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trial, "time_ratio", lambda *_: 0.5)
    model, images = model_file(tmp_path), tmp_path / "images"
    write_pictures(images, 100)
    found = mcdcli.calibrate(
        model, images, output="p.toml", refer_rate=0.4, int8=True, novelty=0.05, **SETTINGS
    )
    assert found["int8"]["used"]
    far = cli("score", model, images, "--config", "p.toml", "--scheduler", cluster.address)
    assert far.exit_code == 0, far.stderr
    assert_same_rows(rows_of(far.stdout), rows_of(cli("score", model, images, "--config", "p.toml").stdout))
