"""The spaces around a text are tokens to some models, so they reach the tokenizer in every format."""

import random
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest
from tokenizers import Regex, pre_tokenizers

import mcdcli
from mcdcli.inputs.encoding.row_setup import RowSetup
from mcdcli.inputs.tables.opening import open_table
from mcdcli.inputs.tables.piece import Selection
from mcdcli.settings import Settings
from tests.inputs.text.test_text import TEXT, WORDS, Averaging, exported, tokenizer
from tests.scenes import put, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")

TEXTS = ["good film", " good film", "good film  ", " not, the plot "]
TABLE = pd.DataFrame({"id": [" a", "b ", "c", "d"], "text": TEXTS, "site": " north "})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With the keywords that make a space a token."""
    path = exported(Averaging, "onnx", folder := tmp_path_factory.mktemp("spaces"))[1]
    spaced = tokenizer([*WORDS[:-1], " "])
    spaced.pre_tokenizer = pre_tokenizers.Split(Regex(r"\W"), "isolated")
    spaced.save(str(folder / "spaced.json"))
    return path, {"tokenizer": folder / "spaced.json", **TEXT}


def texts_in(file, place=1, **settings):
    selection = Selection(text=(place,), verbatim=(0,))
    with closing(open_table(str(file), Settings(**settings), ["id", "text"])) as table:
        return [
            each for piece in table.pieces(9, selection) for each in piece.read(selection).texts[0].tolist()
        ]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_a_file_scores_as_its_frame_and_only_its_text_keeps_spaces(suffix, model, tmp_path):
    (path, spaced), file = model, tmp_path / f"t.{suffix}"
    if suffix == "xlsx":
        TABLE.to_excel(file, index=False)
    else:
        TABLE.to_csv(file, index=False, sep="," if suffix == "csv" else "\t")
    found, wanted = (mcdcli.score(path, each, keep=["site"], **spaced).to_pydict() for each in (file, TABLE))
    assert found["mean"] == wanted["mean"] and len(set(found["mean"])) == 4
    assert (found["id"], found["text"], found["site"]) == (list("abcd"), TEXTS, ["north"] * 4)


@pytest.mark.parametrize(
    ("content", "settings", "wanted"),
    [
        ("id,text\n1, a\n2, b \n", {}, [" a", " b "]),
        ('id, text\n1, a\n2,  b \n3, " c, d"\n', {}, ["a", " b ", " c, d"]),
        ("id, text\n1, a\n2,   b \n", {}, ["a", "  b "]),
        ("id,  text\n1,   a\n100, b\n", {}, ["a", "b"]),
        (" id , text \n1,a\n2, b \n", {}, ["a", " b "]),
        ('"id", "text"\n1, a\n', {}, ["a"]),
        ("id , text   , n\n1  , a b    , 2\n", {}, ["a b"]),
        ("id,text   ,n\n1 , a     ,2\n", {}, [" a"]),
        ('id,text\n1, 5" wide \n2," b",\n', {}, [' 5" wide ', " b"]),
        ('id text\n1   a\n2 " b "\n', {"delimiter": " "}, ["a", " b "]),
        ('1, a \n2, "b, c "\n', {"no_header": True}, ["a ", "b, c "]),
        ("1, a\n2,b\n", {"no_header": True}, [" a", "b"]),
    ],
)
def test_spaces_that_only_lay_a_file_out_are_dropped(content, settings, wanted, tmp_path):
    assert texts_in(put(tmp_path / "t.csv", content), **settings) == wanted


@pytest.mark.parametrize("marks", [" ab", ' ab,"', " ab\n"])
def test_random_texts_are_read_as_pandas_reads_them(marks, tmp_path):
    draw = random.Random(0).choices
    texts = ["".join([*draw(marks, k=3), "x", *draw(marks, k=3)]) for _ in range(200)]
    pd.DataFrame({"id": range(200), "text": texts, "n": 1}).to_csv(file := tmp_path / "t.csv", index=False)
    assert texts_in(file) == list(pd.read_csv(file)["text"]) == texts


def test_a_text_that_is_also_the_id_is_trimmed_only_as_that(model, tmp_path):
    path, spaced = model
    rows = mcdcli.score(path, put(tmp_path / "t.csv", "text\n good \nbad\n"), id_column="text", **spaced)
    assert rows["id"].to_pylist() == ["good", "bad"]
    assert rows["mean"] == mcdcli.score(path, {"text": [" good ", "bad"]}, **spaced)["mean"]


@pytest.mark.parametrize("are_tokens", [False, True])
def test_rows_that_were_stored_trimmed_are_scored_again_only_for_other_tokens(
    are_tokens, model, tmp_path, monkeypatch
):
    path, settings = model[0], model[1] if are_tokens else TEXT
    file, output, select = tmp_path / "t.csv", tmp_path / "r.csv", RowSetup.select

    def run(table):
        table.to_csv(file, index=False)
        mcdcli.score(path, file, output=output, incremental=True, settle=0, **settings)
        return rows_of(output)

    with monkeypatch.context() as earlier:
        earlier.setattr(RowSetup, "select", lambda *given: replace(select(*given), verbatim=()))
        run(TABLE[2::-1])
    rows = run(TABLE)
    assert sorted(row["id"] for row in rows if row["current"] == "false") == ["b", "c"] * are_tokens
    current = {row["id"]: float(row["mean"]) for row in rows if row["current"] == "true"}
    wanted = mcdcli.score(path, TABLE, **settings)["mean"].to_pylist()
    assert [current[id] for id in "abcd"] == pytest.approx(wanted, abs=1e-6)
    assert len(rows) == 4 + 2 * are_tokens and run(TABLE[::-1]) == rows
