"""What a command writes is no more readable than what it read."""

import os
import stat
from pathlib import Path

import pytest

from tests.labelled_study import binary_study
from tests.scenes import CANCER, DIGITS, DOUBTFUL, SURE, patients, put
from tests.segmentation.study import brightness_model, write_study

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
INCREMENTAL = ("--incremental", "--settle", 0)


@pytest.fixture(autouse=True)
def usual_umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def modes(*names):
    return {stat.S_IMODE(os.stat(name).st_mode) for name in names}


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_every_file_of_a_table_follows_it(cli, tmp_path, mode):
    study = binary_study(tmp_path, 600)
    study.table.chmod(mode)
    run, labels = (study.model, study.table, "--ignore-columns", "truth"), ("--labels", "truth")
    for line in (
        ("score", *run, "-o", "r.csv", "--metrics-file", "m.prom"),
        ("score", *run, "-o", "i.csv", *INCREMENTAL),
        ("evaluate", *run, *labels, "--html", "e.html"),
        ("calibrate", *run, *labels, "--refer-rate", 0.3, "--second-opinion", "-o", "p.toml"),
        ("report", "r.csv", "-o", "page.html"),
    ):
        assert (done := cli(*line)).exit_code == 0, done.stderr
    written = ("r.csv", "r.csv.record", "i.csv", "i.csv.state", "e.html", "p.toml", "p.risk.npz", "page.html")
    assert modes(*written) == {mode} and modes("m.prom") == {0o644}


def test_one_private_picture_is_enough_and_is_remembered(cli):
    put("in/a.png", SURE)
    run = ("score", DIGITS, "in", "-o", "r.csv", *INCREMENTAL)
    cli(*run)
    assert modes("r.csv", "r.csv.state") == {0o644}
    put("in/b.png", DOUBTFUL).chmod(0o600)
    assert "Fewer users can now read r.csv: it draws on in/b.png" in " ".join(cli(*run).stderr.split())
    assert modes("r.csv", "r.csv.state") == {0o600}
    os.remove("in/b.png"), os.remove("r.csv")
    assert "Fewer" not in cli(*run).stderr and modes("r.csv") == {0o600}


def test_a_page_follows_the_pictures_that_it_shows(cli):
    put("in/a.png", DOUBTFUL)
    cli("score", DIGITS, "in", "-o", "r.csv")
    Path("in/a.png").chmod(0o600)
    cli("report", "r.csv", "--images", "in", "-o", "page.html")
    assert (modes("r.csv"), modes("page.html")) == ({0o644}, {0o600})


def test_a_closed_folder_counts_unless_the_output_is_in_it_too(cli):
    put("closed/t.csv", patients(3)).parent.chmod(0o700)
    os.symlink("closed/t.csv", "link.csv")
    for table, output in (
        ("closed/t.csv", "out.csv"),
        ("link.csv", "linked.csv"),
        ("closed/t.csv", "closed/r.csv"),
    ):
        cli("score", CANCER, table, "-o", output)
    assert (modes("out.csv", "linked.csv"), modes("closed/r.csv")) == ({0o600}, {0o644})


def test_a_copy_and_a_record_follow_their_file(cli):
    run = ("score", CANCER, put("t.csv", patients(3)), "-o")
    cli(*run, "i.csv", *INCREMENTAL)
    for name in ("i.csv", "r.csv"):
        put(name, "notes").chmod(0o600)
    cli(*run, "i.csv", *INCREMENTAL), cli(*run, "r.csv")
    (copy,) = Path().glob("i.edited-*")
    assert modes(copy, "i.csv", "r.csv", "r.csv.record") == {0o600}


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="only root may choose any group")
def test_a_group_may_read_only_if_it_may_read_every_input(cli):
    for name, group in (("a.csv", 4001), ("b.csv", 4002)):
        put(name, patients(3, group)).chmod(0o640)
        os.chown(name, -1, group)
    cli("score", CANCER, "a.csv", "-o", "one.csv"), cli("score", CANCER, "a.csv", "b.csv", "-o", "both.csv")
    assert (modes("one.csv"), os.stat("one.csv").st_gid, modes("both.csv")) == ({0o640}, 4001, {0o600})


def test_maps_are_private_and_those_of_a_killed_run_are_cleared(cli, tmp_path):
    model, _ = brightness_model(tmp_path / "m.onnx"), write_study(tmp_path, 2)
    Path("images").chmod(0o700)
    run = ("score", model, "images", "--maps", "maps")
    assert cli(*run).exit_code == 0
    written = sorted(Path("maps").rglob("*"))
    assert len(written) == 4 and (modes(*written), modes("maps")) == ({0o600}, {0o700})
    left, other = put("maps/old/.gone.png.npz.0a1b2c3d.tmp", "half"), put("maps/old/.notes.tmp", "mine")
    cli(*run)
    assert not left.exists() and other.exists()
