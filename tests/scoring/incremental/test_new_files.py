import errno
import os
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest

from mcdcli.inputs.images import source as images
from mcdcli.inputs.images.decoder import UnreadableError
from tests.scenes import (
    DIGITS,
    DOUBTFUL,
    IMAGES,
    OTHER_SURE,
    SURE,
    assert_same_rows,
    column,
    put,
    put_digits,
    rows_of,
)

OUTPUT = Path("r.csv")


def standing(*names):
    return [tuple(row[name] for name in ("id", *names)) for row in rows_of(OUTPUT)]


def identity(path):
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def test_only_new_files_are_scored_and_the_rows_are_a_plain_runs(update, cli, scored):
    put_digits("in", ["b.png", "d/x.png", "d.png"])
    update("--per-class", "--per-pass")
    assert scored.take() == (1, 3)
    put_digits("in", ["a.png", "d/é.png", "e.png", "=1.png"], seed=1)
    assert "4 new items" in update("--per-class", "--per-pass").stderr
    assert scored.take() == (1, 4)
    rows = rows_of(OUTPUT)
    plain = rows_of(cli("score", DIGITS, "in", "--per-class", "--per-pass").stdout)
    assert_same_rows(rows, plain, but=("scored_at", "current"))
    assert list(rows[0])[-2:] == ["scored_at", "current"]
    assert {row["current"] for row in rows} == {"true"}
    assert 0 <= (datetime.now(UTC) - datetime.fromisoformat(rows[0]["scored_at"])).total_seconds() < 300
    assert sorted(os.listdir()) == ["in", "r.csv", "r.csv.state"]


def test_with_nothing_new_no_model_is_loaded_and_nothing_is_written(update, scored):
    assert update("-q", "--print-referrals").output == ""
    assert not OUTPUT.exists()
    assert scored.take() == (0, 0)
    put("in/a.png", DOUBTFUL)
    assert update("-q", "--print-referrals").output.startswith("a.png\t")
    before = identity(OUTPUT), identity(Path("r.csv.state"))
    scored.take()
    assert update("-q", "--print-referrals").output == ""
    assert (identity(OUTPUT), identity(Path("r.csv.state"))) == before
    put("in/a.png", DOUBTFUL, age=30)  # touched, but identical
    assert update().stderr == "Nothing new to score.\n"
    assert identity(OUTPUT) == before[0]
    assert scored.take() == (0, 0)


def test_a_reused_name_adds_a_row_and_a_file_that_left_keeps_its_own(update):
    put("in/a.png", DOUBTFUL), put("in/b.png", SURE)
    update()
    Path("in/b.png").unlink()
    put("in/a.png", OTHER_SURE)
    update()
    expected = [("a.png", "true", "false"), ("a.png", "false", "true"), ("b.png", "false", "true")]
    assert standing("refer", "current") == expected
    put("in/b.png", SURE)
    update()
    assert standing("refer", "current") == expected
    put("in/a.png", DOUBTFUL)
    assert update("--print-referrals").stdout.startswith("a.png\t0\tuncertain\tstd ")
    assert column(OUTPUT, "current") == ["false", "false", "true", "true"]


def test_other_content_of_the_same_size_and_date_is_new(update):
    path = put("in/a.png", SURE.ljust(2000, b"\0"))
    before = path.stat()
    update()
    path.write_bytes(OTHER_SURE.ljust(2000, b"\0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    update()
    assert standing("prediction", "current") == [("a.png", "0", "false"), ("a.png", "2", "true")]


def test_a_young_file_waits_but_one_dated_in_the_future_not_for_ever(update):
    put("in/copying.png", SURE[:50], age=0), put("in/old.png", SURE, age=900)
    assert "1 file left for the next run" in update("--settle", 600).stderr
    assert column(OUTPUT, "id") == ["old.png"]
    put("in/copying.png", SURE, age=900), put("in/wrong_clock.png", SURE, age=-1e6)
    update("--settle", 600)
    assert column(OUTPUT, "id") == ["copying.png", "old.png"]
    update("--settle", 0.001)
    assert standing("reason")[2] == ("wrong_clock.png", "")


def test_a_file_that_changes_while_it_is_read_waits(update, monkeypatch):
    put("in/a.png", SURE), put("in/b.png", SURE)
    load = images.ImageShard.load
    with monkeypatch.context() as patch:
        patch.setattr(images.ImageShard, "load", lambda shard: (load(shard), put("in/a.png", OTHER_SURE))[0])
        assert "1 new item:" in update("--threads", 1).stderr
    assert column(OUTPUT, "id") == ["b.png"]
    update()
    assert standing("prediction") == [("a.png", "2"), ("b.png", "0")]


def test_an_unreadable_file_is_reported_once_and_its_row_gives_way(update, scored):
    put("in/a.png", SURE[:60])
    result = update("-q", "--print-referrals", status=3)
    assert result.stdout.startswith("a.png\t\tunreadable\t")
    assert "a.png" in result.stderr
    scored.take()
    put("in/a.png", SURE[:60], age=30)
    assert update("-q", "--print-referrals").output == ""
    assert scored.take() == (0, 0)
    put("in/a.png", SURE[:80])
    update(status=3)
    assert standing("reason", "current") == [("a.png", "unreadable", "true")]
    put("in/a.png", SURE)
    update()
    assert standing("reason", "current") == [("a.png", "", "true")]


def test_a_spell_of_damage_neither_drops_nor_doubles_a_result(update):
    put("in/a.png", DOUBTFUL)
    update()
    put("in/a.png", b"")
    update(status=3)
    assert standing("reason", "current") == [("a.png", "uncertain", "false"), ("a.png", "unreadable", "true")]
    put("in/a.png", DOUBTFUL)
    update()
    assert standing("reason", "current") == [("a.png", "uncertain", "true")]


def test_a_transient_fault_is_tried_again_quietly_until_it_passes(update, scored, monkeypatch):
    def failing(*_):
        raise UnreadableError("cannot read the file: Input/output error", transient=True)

    put("in/a.png", SURE)
    with monkeypatch.context() as patch:
        patch.setattr(images, "decoded", failing)
        update(status=3)
        before, _ = identity(OUTPUT), scored.take()
        assert update("-q", "--print-referrals").output == ""
        assert (identity(OUTPUT), scored.take()) == (before, (0, 0))
    update()
    assert standing("prediction", "reason") == [("a.png", "0", "")]


def test_a_broken_link_is_a_row_until_its_target_comes(update):
    Path("in/a.png").symlink_to("../target.png")
    update(status=3)
    assert update("-q").output == ""
    put("target.png", SURE)
    update()
    assert standing("prediction") == [("a.png", "0")]


def test_a_folder_that_cannot_be_listed_is_a_row_until_it_can(update, monkeypatch):
    def scandir(path, real=os.scandir):
        if "locked" in str(path):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    put("in/locked/a.png", SURE)
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        update(status=3)
        assert update("-q").output == ""
    assert standing("reason") == [("locked/", "unreadable")]
    update()
    assert standing("reason") == [("locked/a.png", "")]


@pytest.mark.parametrize(
    ("first", "then", "ids"),
    [
        (["in"], ["in", "more"], ["a.png", "more/a.png", "sub/b.png"]),
        (["in"], ["more", "./in/"], ["a.png", "more/a.png", "sub/b.png"]),
        (["in"], ["more"], ["a.png", "more/a.png", "sub/b.png"]),
        (["in", "more"], ["in"], ["in/a.png", "in/sub/b.png", "more/a.png"]),
        (["in"], ["in", "in/sub", "in/a.png"], ["a.png", "sub/b.png"]),
        (["in/sub"], ["in"], ["b.png", "in/a.png"]),
        (["in/a.png"], ["in/a.png", "in/sub/b.png"], ["in/a.png", "in/sub/b.png"]),
        (["in/a.png"], ["in"], ["in/a.png", "in/sub/b.png"]),
    ],
)
def test_other_inputs_change_no_id(update, scored, first, then, ids):
    put_digits(".", ["in/a.png", "in/sub/b.png", "more/a.png"])
    update(inputs=first)
    update(inputs=then)
    update(inputs=[os.path.abspath(name) for name in then])
    assert standing("current") == [(name, "true") for name in ids]
    assert scored.take()[1] == len(ids)


def test_a_folder_may_be_renamed_or_copied_with_its_output(update, scored):
    put("in/a.png", SURE)
    update()
    os.rename("in", "mounted")
    update(inputs=["mounted"])
    shutil.copytree(".", "../" + (copy := Path.cwd().name + "-copy"))
    os.chdir(f"../{copy}")
    assert update("-q", inputs=["mounted"]).output == ""
    assert column(OUTPUT, "id") == ["a.png"]
    assert scored.take() == (1, 1)


def test_two_files_with_one_id_are_refused(update):
    put("in/more/a.png", SURE), put("more/a.png", OTHER_SURE)
    update()
    assert "--id-root" in update(inputs=["in", "more"], status=2).stderr
    update("--id-root", ".", "--rescore", inputs=["in", "more"])
    assert [name for name, current in standing("current") if current == "true"] == [
        "in/more/a.png",
        "more/a.png",
    ]


def test_odd_names_are_known_again_and_print_on_one_line(update):
    put(os.fsdecode(b"in/caf\xe9\t\x1b[2J\n.png"), DOUBTFUL)
    assert re.fullmatch(
        r"caf\\xe9\\t\\x1b\[2J\\n.png\t0\tuncertain\t.*\n", update("--print-referrals").stdout
    )
    assert "Nothing new" in update().stderr


def test_the_output_and_its_state_may_lie_in_the_input_folder(update):
    put("in/a.png", SURE)
    update(output="in/r.csv")
    assert update(output="in/r.csv").stderr == "Nothing new to score.\n"


def test_images_listed_in_a_table(update, scored):
    put("in/a.png", SURE)
    flags, inputs = ["--image-column", "file", "--keep", "eye"], ["list.csv"]
    put("list.csv", "file,eye\nin/a.png,left\nin/b.png,right\n")
    update(*flags, inputs=inputs, status=3)
    put("in/b.png", OTHER_SURE)
    put("list.csv", "file,eye\nin/a.png,right\nin/b.png,right\n")
    update(*flags, inputs=inputs)
    os.unlink("in/b.png")
    assert update("-q", *flags, inputs=inputs).output == ""
    assert standing("prediction", "eye", "current") == [
        ("in/a.png", "0", "left", "false"),
        ("in/a.png", "0", "right", "true"),
        ("in/b.png", "2", "right", "true"),
    ]


def test_crons_bare_environment(shell, tmp_path):
    environment = {"PATH": "/usr/bin:/bin", "HOME": os.devnull, "LC_ALL": "C"}  # nothing can be written there
    shutil.copytree(IMAGES, tmp_path / "in")
    put(tmp_path / "in" / "é.png", DOUBTFUL)
    flags = ["--incremental", "-o", "r.csv", "--settle", 0, "-q", "--metrics-file", "m.prom"]
    first = shell("score", DIGITS, "in", *flags, env=environment, cwd=tmp_path)
    assert (first.returncode, first.stdout, first.stderr) == (0, "", "")
    assert column(tmp_path / "r.csv", "id")[-1] == "é.png"
    idle = shell(
        "score", DIGITS, "in", *flags, env=environment | {"PYTHONPROFILEIMPORTTIME": "1"}, cwd=tmp_path
    )
    imported = set(re.findall(r"\| +(\w+)$", idle.stderr, re.MULTILINE))
    assert "sqlite3" in imported
    assert not imported & {"onnxruntime", "onnx", "torch", "pyarrow", "PIL", "rich"}


def places_missing():
    return int(float(re.search(r"^mcdcli_places_missing\S* (\S+)", Path("m.prom").read_text(), re.M)[1]))


@pytest.mark.parametrize("folder", ["in", "in/share"])
def test_a_folder_that_is_emptied_at_once_warns_once_and_shows_in_a_gauge(update, folder):
    flags = ("-q", "--metrics-file", "m.prom")
    put_digits(folder, ["a.png", "b.png"])
    assert (update(*flags).stderr, places_missing()) == ("", 0)
    Path(folder, "a.png").unlink()
    assert (update(*flags).stderr, places_missing()) == ("", 0)
    Path(folder, "b.png").unlink()
    assert f"{folder} held known files, and now has none" in " ".join(update(*flags).stderr.split())
    assert (update(*flags).stderr, places_missing()) == ("", 1)
    put_digits(folder, ["a.png", "b.png"])
    assert (update(*flags).stderr, places_missing()) == ("", 0)


@pytest.mark.parametrize("left", ["Thumbs.db", "lost+found/x.txt", "r.csv"])
def test_what_is_no_item_does_not_fill_a_folder(update, left):
    run = partial(update, "-q", "--metrics-file", "m.prom", output="in/r.csv" if left == "r.csv" else "r.csv")
    put_digits("in", ["2026/a.png", "2027/b.png"])
    run()
    if left != "r.csv":
        put(Path("in", left), "x")
    for year in ("2026", "2027"):
        shutil.rmtree(Path("in", year))
    assert "/in held known files, and now has none." in " ".join(run().stderr.split())
    assert (run().stderr, places_missing()) == ("", 1)


def test_a_folder_that_is_gone_is_reported_once_and_one_that_is_left_out_never(update):
    flags = ("-q", "--metrics-file", "m.prom")
    put_digits("in", ["a.png", "share/b.png", "old/c.png"])
    update(*flags)
    assert (update(*flags, "--exclude", "old").stderr, places_missing()) == ("", 0)
    shutil.rmtree("in/share")
    assert "in/share held known files" in " ".join(update(*flags).stderr.split())
    assert places_missing() == 1
    assert (update(*flags).stderr, places_missing()) == ("", 0)


def test_a_run_on_other_inputs_forgets_no_folder(update):
    run = partial(update, "-q", "--metrics-file", "m.prom")
    put_digits(".", ["in/a.png", "other/b.png"])
    run()
    assert run(inputs=["other/b.png"]).stderr == ""
    os.rename("in/a.png", "a.png")
    assert "now has none" in " ".join(run().stderr.split())
    os.rename("a.png", "in/a.png")
    assert (run(inputs=["other/b.png"]).stderr, places_missing()) == ("", 0)


def test_rows_with_no_id_in_two_lists_are_two_referrals(update):
    for table, name in (("a.csv", "Ann"), ("x/b.csv", "Bob")):
        put(table, f"file,name\n,{name}\n")
    update("--image-column", "file", inputs=["a.csv", "x/b.csv"], status=3)
    assert column(OUTPUT, "id") == ["a.csv, line 2", "x/b.csv, line 2"]


def test_an_input_that_leads_nowhere_shows_in_the_gauge(update):
    Path("camera").symlink_to("mount")
    update("--metrics-file", "m.prom", inputs=["camera"], status=1)
    assert places_missing() == 1


def test_another_invalid_row_in_a_list_is_a_new_referral(update):
    run = partial(update, "--image-column", "file", "--print-referrals", "-q", inputs=["list.csv"])
    for name in ("Ann", "Bob"):
        put("list.csv", f"file,name\n,{name}\n")
        assert run(status=3).stdout.startswith("line 2\t")
        assert run().stdout == ""
    assert column(OUTPUT, "current") == ["false", "true"]


def test_the_last_line_of_a_growing_list_waits(update):
    run = partial(update, "--image-column", "file", "--settle", 0, inputs=["list.csv"])
    put_digits("in", ["a.png", "b.png"])
    for rest, ids in (("", ["P1"]), ("in/b.png,P2", ["P1"]), ("in/b.png,P23\n", ["P1", "P23"])):
        put("list.csv", f"file,id\nin/a.png,P1\n{rest}", age=0)
        run()
        assert column(OUTPUT, "id") == ids


def test_a_dangling_link_warns_once_and_shows_in_a_gauge(update):
    flags = ("-q", "--metrics-file", "m.prom")
    put_digits("in", ["a.png"])
    Path("in/camera").symlink_to("../mount")
    assert "camera is a link that leads nowhere" in " ".join(update(*flags).stderr.split())
    assert (update(*flags).stderr, places_missing()) == ("", 1)
    put_digits("mount", ["b.png"])
    assert (update(*flags).stderr, places_missing()) == ("", 0)
    assert column(OUTPUT, "id") == ["a.png", "camera/b.png"]


def test_a_run_by_hand_leaves_its_referrals_for_the_next_mail(update):
    update("--print-referrals")
    put("in/a.png", DOUBTFUL)
    assert update().stdout == ""
    assert update("--print-referrals").stdout.startswith("a.png\t")
    assert update("--print-referrals").stdout == ""


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE seen",
        "UPDATE facts SET value = '{'",
        "UPDATE facts SET value = '5' WHERE name = 'filled'",
        "UPDATE facts SET value = '5' WHERE name = 'roots'",
        "UPDATE facts SET value = replace(value, 'stamp', 'stbmp')",
        "UPDATE setups SET description = '[]'",
        "UPDATE setups SET description = replace(description, 'dtype', 'dtzpe')",
    ],
)
def test_a_damaged_state_is_called_so_and_the_output_stays(update, damage):
    put_digits("in", ["a.png"])
    update()
    before = OUTPUT.read_bytes()
    with closing(sqlite3.connect("r.csv.state")) as database, database:
        database.execute(damage)
    assert "r.csv.state is damaged" in update(status=1).stderr
    assert OUTPUT.read_bytes() == before
