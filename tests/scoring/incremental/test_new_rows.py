import bz2
import csv
import gzip
import io
import lzma
import time
from functools import partial
from pathlib import Path

import pytest

from mcdcli.scoring.incremental import new_rows
from tests.scenes import CANCER, assert_same_rows, column, patients, put, rows_of, tiny_model

OUTPUT = Path("r.csv")


@pytest.fixture
def update(update):
    return partial(update, model=CANCER, inputs=["t.csv"])


def test_a_growing_table_gives_a_plain_runs_rows(update, cli, scored, monkeypatch):
    monkeypatch.setattr(new_rows, "_ROWS_AT_A_TIME", 64)
    put("t.csv", "")
    update()
    put("t.csv", patients(0))
    update()
    assert not OUTPUT.exists()
    put("t.csv", patients(100))
    update("--keep", "label")
    scored.take()
    put("t.csv", patients(1500).replace("R700,", "R700,x"))
    update("--keep", "label", status=3)
    assert scored.take() == (1, 1399)
    put("t.csv", Path("t.csv").read_text(), age=30)
    assert update("--keep", "label", "-q").output == ""
    assert scored.take() == (0, 0)
    plain = rows_of(cli("score", CANCER, "t.csv", "--keep", "label").stdout)
    assert_same_rows(rows_of(OUTPUT), plain, but=("scored_at", "current"))


def test_a_changed_row_adds_one_and_a_removed_row_keeps_its_own(update):
    put("t.csv", patients(4).replace("R2,", "R2,x"))
    update(status=3)
    put("t.csv", patients(3, start=1).replace("R2,", "R2,x").replace("R1,", "R1,1"))
    assert "1 new item:" in update().stderr  # R2 is as invalid as before, on another line
    put("t.csv", patients(3, start=1).replace("R1,", "R1,1"))
    update()
    assert [(row["id"], row["reason"] == "invalid", row["current"]) for row in rows_of(OUTPUT)] == [
        ("R0", False, "true"),
        ("R1", False, "false"),
        ("R1", False, "true"),
        ("R2", True, "false"),
        ("R2", False, "true"),
        ("R3", False, "true"),
    ]


def test_columns_are_found_by_their_recorded_names(update):
    model = tiny_model("two.onnx", [2], "Softmax")
    put("t.csv", "id,a,b\nx,9,0\n")
    update(model=model)
    put("t.csv", "b,note,id,a\n0,7,x,9\n0,7,y,9\n")
    assert "1 new item:" in update(model=model).stderr
    assert column(OUTPUT, "prediction") == ["0", "0"]
    update("--features", "a,b", model=model)
    assert "--features was a,b and is now b,a" in update("--features", "b,a", model=model, status=2).stderr


def test_ids_must_be_real_and_distinct(update):
    without = io.StringIO()
    csv.writer(without).writerows(row[1:] for row in csv.reader(patients(3).splitlines()))
    put("t.csv", without.getvalue())
    assert "--id-column" in update(status=2).stderr
    put("t.csv", patients(3))
    update()
    before = OUTPUT.read_bytes()
    put("t.csv", patients(6).replace("R5,", "R1,"))
    assert "'R1' occurs twice" in update(status=2).stderr
    assert OUTPUT.read_bytes() == before
    put("t.csv", patients(6))
    put("u.csv", patients(2, start=5))
    assert "'R5' occurs twice" in update(inputs=["t.csv", "u.csv"], status=2).stderr
    put("u.csv", patients(2, start=6))
    update(inputs=["t.csv", "u.csv"])
    assert column(OUTPUT, "id") == [f"R{number}" for number in range(8)]


def test_rows_without_an_id_are_referred_and_stop_no_other(update):
    put("t.csv", patients(3).replace("R0,", ",").replace("R2,", ","))
    update(status=3)
    assert column(OUTPUT, "id") == ["(line 2)", "R1", "(line 4)"]


def test_a_young_table_waits_and_one_that_never_rests_is_reported(update, monkeypatch):
    put("t.csv", patients(3)[:-30], age=0)
    assert update("--settle", 3600, "-q").output == ""
    assert not OUTPUT.exists()
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 1000)
    assert "--settle 0" in update("--settle", 3600, "-q").stderr


def test_a_table_that_grows_while_it_is_read_waits(update, monkeypatch):
    put("t.csv", patients(3)[:-30])
    digests = new_rows._digests
    with monkeypatch.context() as patch:
        patch.setattr(
            new_rows, "_digests", lambda items, **how: put("t.csv", patients(3)) and digests(items, **how)
        )
        update()
    assert not OUTPUT.exists()
    update()
    assert column(OUTPUT, "id") == ["R0", "R1", "R2"]


def test_standard_input(update):
    update(inputs=["-"], input=patients(2))
    assert "1 new item:" in update(inputs=["-"], input=patients(2, start=1)).stderr
    assert column(OUTPUT, "id") == ["R0", "R1", "R2"]


def referred_ids(result):
    return [line.split("\t")[0] for line in result.stdout.splitlines()]


@pytest.mark.parametrize("name", ["a", ""])
def test_an_invalid_row_with_other_cells_is_a_new_referral(update, name):
    run = partial(update, "--print-referrals", "-q", model=tiny_model("three.onnx", [3], "Softmax"))
    put("t.csv", f"id,x,y,z\n{name},1,2,\n")
    assert referred_ids(run(status=3)) == [name or "(line 2)"]
    put("t.csv", f"id,x,y,z\n{name},1,2,\n", age=30)
    assert referred_ids(run()) == []
    put("t.csv", f"id,x,y,z\n{name},7,8,\n")
    assert referred_ids(run(status=3)) == [name or "(line 2)"]
    assert column(OUTPUT, "current") == ["false", "true"]


def test_the_last_line_of_a_growing_table_waits_for_its_ending(update):
    run = partial(update, "--settle", "0", model=tiny_model("two.onnx", [2], "Softmax"))
    put("t.csv", "id,x,y\na,9,0\n", age=0)
    run()
    put("t.csv", "id,x,y\na,9,0\nb,9,0\nc,9,1", age=0)
    for _ in range(2):
        assert "1 file left for the next run" in run().stderr
        assert column(OUTPUT, "id") == ["a", "b"]
    put("t.csv", "id,x,y\na,9,0\nb,9,0\nc,9,18\n", age=0)
    run()
    assert column(OUTPUT, "prediction") == ["0", "0", "1"]


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("appended", [False, True])
def test_a_cut_line_in_a_sound_archive_waits_too(update, pack, appended, monkeypatch):
    monkeypatch.setattr("mcdcli.inputs.tables.tails._CHUNK_BYTES", 5)
    run = partial(update, "--settle", "0", model=tiny_model("two.onnx", [2], "Softmax"))
    parts = [b"id,x,y\na,9,0\n", b"b,9,1", b"8\nc,9,1", b"8\n"]
    for count, predictions in enumerate(["0", "0", "01", "011"], 1):
        so_far = parts[:count]
        put("t.csv", b"".join(map(pack, so_far)) if appended else pack(b"".join(so_far)), age=0)
        run()
        assert column(OUTPUT, "prediction") == list(predictions)


def test_a_finished_table_needs_no_ending(update):
    run = partial(update, model=tiny_model("two.onnx", [2], "Softmax"))
    put("t.csv", "id,x,y\na,9,0", age=600)
    run()
    assert column(OUTPUT, "id") == ["a"]
    put("t.csv", "id,x,y\na,9,0\nb,9,18", age=600)
    run()
    run()
    assert column(OUTPUT, "prediction") == ["0", "1"]
    assert run("-q").output == ""


@pytest.mark.parametrize(
    ("before", "after", "news"),
    [
        ("a,x,one,two", "a,x,uno,two", True),
        ("a,x,1,Ann", "a,x,1,Bob", False),
        ("a,0,1,2,Ann", "a,0,1,3,Ann", True),
        (",1,2,Ann", ",1,2,Bob", True),
    ],
)
def test_the_text_of_an_invalid_row_counts(update, before, after, news):
    run = partial(
        update, "--print-referrals", "--features", "x,y", model=tiny_model("m.onnx", [2], "Softmax")
    )
    put("t.csv", f"id,x,y,name\nfine,9,0,Cy\n{before}\n")
    run(status=3)
    put("t.csv", f"id,x,y,name\nfine,9,0,Cy\n{after}\n")
    assert len(referred_ids(run(status=3 if news else 0))) == news


def test_an_early_state_swallows_no_row_without_an_id(update, monkeypatch):
    run = partial(update, "--print-referrals", model=tiny_model("two.onnx", [2], "Softmax"))
    put("t.csv", "id,x,y\n,1,2\na,1,\n")
    with monkeypatch.context() as patch:
        patch.setattr("mcdcli.inputs.tables.piece.Piece.content", lambda *_: b"")
        run(status=3)
    put("t.csv", "id,x,y\n,7,8\na,1,\n")
    assert referred_ids(run(status=3)) == ["(line 2)", "a"]  # the other is referred once more


@pytest.mark.parametrize(
    ("first", "settle", "name"),
    [
        ("", 0, "t.csv"),
        ("id,x,y\n", 3600, "t.csv"),
        ("id,x,y\n", 0, "./t.csv"),
        ("id,x,y\nrotated,9,0\naway,9,0\n", 0, "t.csv"),
    ],
)
def test_a_cut_line_waits_however_the_table_began(update, first, settle, name):
    run = partial(update, model=tiny_model("two.onnx", [2], "Softmax"))
    put("t.csv", first, age=0)
    run("--settle", settle, inputs=[name])
    put("t.csv", "id,x,y\nb,9,0\nc,9,1", age=0)
    run("--settle", 0)
    assert column(OUTPUT, "id")[-1] == "b"


def test_exports_that_replace_each_other_need_no_ending(update):
    run = partial(update, "--settle", 0, model=tiny_model("two.onnx", [2], "Softmax"))
    for rows in ("a,9,0", "b,9,0\nc,9,0", "d,9,0\ne,9,0\nf,9,0"):
        put("t.csv", f"id,x,y\n{rows}", age=0)
        run()
    assert column(OUTPUT, "id") == list("abcdef")


@pytest.mark.parametrize("rows", ["c,9,0\n", "b,9,18\n"])
def test_a_waiting_line_does_not_vanish_in_silence(update, rows):
    run = partial(update, "-q", model=tiny_model("two.onnx", [2], "Softmax"))
    for content in ("id,x,y\na,9,0\n", "id,x,y\na,9,0\nb,9,1", ""):
        put("t.csv", content)
        assert run().stderr == ""
    put("t.csv", f"id,x,y\n{rows}")
    assert ("its last line, b, waited" in " ".join(run().stderr.split())) == (rows[0] != "b")
    assert run().stderr == ""


def test_exporting_the_same_rows_again_does_not_keep_a_line_waiting(update, monkeypatch):
    run = partial(update, "--settle", 0, model=tiny_model("two.onnx", [2], "Softmax"))
    put("t.csv", "id,x,y\na,9,0", age=0)
    run()
    for ids in (["a"], ["a"], ["a", "b"]):
        put("t.csv", "id,x,y\na,9,0\nb,9,0", age=0)
        run()
        assert column(OUTPUT, "id") == ids
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 35)


def test_a_run_on_another_table_forgets_nothing_and_names_a_waiting_line(update):
    run = partial(update, "-q", model=tiny_model("two.onnx", [2], "Softmax"))
    put("t.csv", "id,x,y\na,9,0\n")
    put("u.csv", "id,x,y\nz,9,0\n")
    run()
    assert run(inputs=["u.csv"]).stderr == ""
    put("t.csv", "id,x,y\na,9,0\nb,9,1")
    run()
    assert "left the inputs while its last line, b," in " ".join(run(inputs=["u.csv"]).stderr.split())
    assert (run(inputs=["u.csv"]).stderr, column(OUTPUT, "id")) == ("", ["a", "z"])
    run()
    assert column(OUTPUT, "id") == ["a", "z", "b"]
