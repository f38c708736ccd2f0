import os
import stat

import pytest

from mcdcli.errors import McdcliError
from mcdcli.outputs.atomic import replacing


@pytest.fixture
def old(tmp_path):
    (tmp_path / "r.csv").write_bytes(b"old")
    return tmp_path / "r.csv"


def test_the_old_file_stands_until_the_new_one_is_whole(old):
    old.chmod(0o640)
    with replacing(old) as file:
        file.write(bytes(100_000))
        assert old.read_bytes() == b"old"
    assert (old.stat().st_size, stat.S_IMODE(old.stat().st_mode)) == (100_000, 0o640)
    assert os.listdir(old.parent) == ["r.csv"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, FileNotFoundError])
def test_an_error_in_the_block_passes_unchanged_and_leaves_nothing(old, error):
    with pytest.raises(error), replacing(old) as file:
        file.write(b"new")
        raise error
    assert old.read_bytes() == b"old" and os.listdir(old.parent) == ["r.csv"]


def test_a_killed_runs_draft_is_cleared_but_not_a_live_one(old):
    (old.parent / ".r.csv.0123abcd.tmp").write_bytes(b"half")
    with replacing(old) as slow:
        slow.write(b"slow")
        with replacing(old) as quick:
            quick.write(b"quick")
    assert old.read_bytes() == b"slow" and os.listdir(old.parent) == ["r.csv"]


def test_a_link_stays_a_link(old):
    (link := old.with_name("latest.csv")).symlink_to(old.name)
    with replacing(link) as file:
        file.write(b"new")
    assert link.is_symlink() and old.read_bytes() == b"new"


def test_a_named_pipe_is_written_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with replacing(tmp_path / "pipe") as file:
        file.write(b"new")
    assert os.read(reader, 9) == b"new" and (tmp_path / "pipe").is_fifo()
    os.close(reader)


def test_the_longest_name(tmp_path):
    with replacing(tmp_path / ("é" * 127)) as file:
        file.write(b"new")
    assert os.listdir(tmp_path) == ["é" * 127]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(McdcliError, match="folder does not exist"), replacing(tmp_path / "no" / "r.csv"):
        pass
