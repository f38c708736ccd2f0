"""A pair of sentences, from the flags to a stored policy."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tokenizers import processors
from torch import nn

import mcdcli
from tests.inputs.encoding.census import saved, scored, seeded, without_dropout
from tests.inputs.text.test_partial import bag_of_words
from tests.inputs.text.test_text import WORDS, reviews, tokenizer
from tests.scenes import assert_same_rows, column, put, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")

LIMIT = 21
PAIR, FLAGS = {"text_column": ["a", "b, c"]}, ("--text-column", "a", "--text-column", "b, c")


class Typed(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.types = nn.Embedding(len(WORDS), 6), nn.Embedding(2, 6)
        self.drop, self.out = nn.Dropout(0.2), nn.Linear(6, 2)

    def forward(self, input_ids, token_type_ids):
        x = self.drop(self.words(input_ids)) * self.types(token_type_ids)
        return self.out(self.drop(x.mean(1))).softmax(1)


def exported(folder):
    folder.mkdir(exist_ok=True)
    network, joining = seeded(Typed), tokenizer()
    joining.post_processor = processors.TemplateProcessing(
        "[CLS] $A", "[CLS] $A [CLS] $B:1", special_tokens=[("[CLS]", 2)]
    )
    joining.save(str(folder / "tokenizer.json"))
    put(folder / "config.json", json.dumps({"max_position_embeddings": LIMIT}))
    examples = torch.full((2, 5), 3), torch.ones(2, 5, dtype=int)
    return network, saved(network, examples, "onnx", folder, ["input_ids", "token_type_ids"], True), joining


def pairs(count, longest=9):
    table = reviews(count, longest=longest).rename(columns={"text": "a"})
    return table.assign(**{"b, c": reviews(count, 1, longest)["text"]})


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("typed"))


@pytest.fixture
def model(made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put("t.csv", pairs(200).to_csv(index=False))
    return made[1]


def test_a_pair_is_joined_typed_and_cut_as_its_tokenizer_does(made):
    (network, model, joining), table = made, pairs(30, longest=20)
    joining.enable_truncation(LIMIT)
    tokens = [joining.encode(a, b) for a, b in zip(table["a"], table["b, c"], strict=True)]
    wanted = [
        network(torch.tensor([each.ids]), torch.tensor([each.type_ids]))[0, 1].item() for each in tokens
    ]
    found = without_dropout(model, table, **PAIR)
    np.testing.assert_allclose(found["mean"], wanted, atol=1e-5)
    assert list(found["reason"] == "partial") == [bool(each.overflowing) for each in tokens]
    assert 5 < found["detail"].str.endswith(f"the pair was cut to {LIMIT} tokens").sum() < 25


def test_each_text_of_a_pair_must_be_there_and_be_known(model):
    known = "the film not very good"
    table = pd.DataFrame(
        {"a": [known, " ", known, "плохо", "плохо good film"], "b, c": ["", "bad", "плохо", known, "good"]}
    )
    rows = scored(model, table, threshold="std=1", **PAIR)
    assert list(rows["reason"]) == ["invalid", "invalid", "partial", "partial", ""]
    endings = ["column b, c", "column a", "of the text in b, c", "of the text in a"]
    assert all(map(str.endswith, rows["detail"], endings))


def test_flags_toml_and_python_agree_and_both_texts_are_kept(model, cli):
    assert cli("score", model, "t.csv", *FLAGS, "-o", "r.csv").exit_code == 0
    put("s.toml", 'text-column = ["a", "b, c"]')
    assert_same_rows(
        rows_of(cli("score", model, "t.csv", "--config", "s.toml").stdout), rows_of(Path("r.csv"))
    )
    found = scored(model, pairs(200), text_column=("a", "b, c"))
    np.testing.assert_allclose(found["mean"], np.float64(column(Path("r.csv"), "mean")), atol=1e-6)
    assert list(found.columns[-2:]) == json.loads(Path("r.csv.record").read_text())["basis"]["text_column"]
    assert "--text-column a --text-column 'b, c'" in mcdcli.inspect(model, **PAIR)["command"]
    cli("score", model, "t.csv", "--text-column", "a", "-o", "one.csv")
    assert json.loads(Path("one.csv.record").read_text())["basis"]["text_column"] == "a"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"text_column": ["a", "b, c", "id"]}, "two for a pair of sentences, not 3"),
        ({"text_column": ["a", "a"]}, "names 'a' twice"),
        ({"text_column": ["a", "d"]}, "no column 'd'"),
        (PAIR | {"max_tokens": 3}, "hold no pair"),
    ],
)
def test_what_is_no_pair_is_refused(model, settings, words):
    with pytest.raises(mcdcli.UsageError, match=words):
        mcdcli.score(model, "t.csv", **settings)


def test_a_model_of_plain_strings_takes_no_pair(model):
    from sklearn.feature_extraction.text import TfidfVectorizer

    with pytest.raises(mcdcli.UsageError, match="takes plain strings"):
        mcdcli.score(bag_of_words(TfidfVectorizer()), "t.csv", dropout=0.1, **PAIR)


def test_a_policy_holds_its_pair_and_its_order(model, cli):
    mcdcli.calibrate(model, "t.csv", "label", refer_rate=0.5, output="two.toml", **PAIR)
    mcdcli.calibrate(model, "t.csv", "label", refer_rate=0.5, output="one.toml", text_column="a")
    stored = [tomllib.loads(Path(name).read_text()) for name in ("two.toml", "one.toml")]
    assert [each["text-column"] for each in stored] == [["a", "b, c"], "a"]
    wanted = scored(model, "t.csv", config="two.toml")
    assert wanted["refer"].sum() == stored[0]["policy"]["calibration-referred"]
    renamed = scored(
        model, pairs(200).assign(d=pairs(200)["b, c"]), config="two.toml", text_column=["a", "d"]
    )
    np.testing.assert_allclose(renamed["mean"], wanted["mean"])
    for policy, columns in (("two.toml", "a"), ("two.toml", ["b, c", "A"]), ("one.toml", ["a", "b, c"])):
        with pytest.raises(mcdcli.UsageError, match="--text-column differs from the policy"):
            mcdcli.score(model, "t.csv", config=policy, text_column=columns)
    put(
        "edited.toml",
        Path("one.toml").read_text().replace('text-column = "a"', 'text-column = ["a", "b, c"]'),
    )
    with pytest.raises(mcdcli.UsageError, match="was edited"):
        mcdcli.score(model, "t.csv", config="edited.toml")


def test_a_state_sees_a_change_in_either_text(model, cli):
    table, run = pairs(5), ("score", model, "t.csv", "--incremental", "--settle", 0, "-o", "r.csv")
    put("t.csv", table.to_csv(index=False), age=120)
    assert cli(*run, *FLAGS).exit_code == 0
    table.loc[0, "b, c"] = "not good"
    table.loc[1, ["a", "b, c"]] = table.loc[1, ["b, c", "a"]].tolist()
    put("t.csv", table.to_csv(index=False))
    assert cli(*run, *FLAGS).exit_code == 0
    rows = rows_of(Path("r.csv"))
    assert [row["id"] for row in rows if row["current"] == "false"] == ["T0", "T1"]
    assert len({row["row_digest"] for row in rows}) == 7
    assert "--text-column was a,b, c and is now a" in cli(*run, *FLAGS[:2]).stderr


def test_an_adapted_model_keeps_its_pair_and_is_read_once(model, monkeypatch):
    from mcdcli.models import adapted

    table = pairs(300)
    table["label"] = np.random.default_rng(0).choice(["good", "bad"], len(table))
    table["b, c"] = [" ".join([each] * 8) for each in table["label"]]  # the first text tells nothing
    mcdcli.adapt(model, table, "label", output="new.onnx", **PAIR)
    assert tomllib.loads(Path("new.toml").read_text())["text-column"] == PAIR["text_column"]
    reads, read = [], adapted.onnx_metadata
    monkeypatch.setattr(adapted, "onnx_metadata", lambda path: reads.append(path) or read(path))
    assert (scored("new.onnx", table)["prediction"] == table["label"]).mean() > 0.9
    assert len(reads) == 1


def test_a_pairs_promise_is_not_shown_over_results_of_one_text(model, cli):
    mcdcli.calibrate(model, "t.csv", "label", refer_rate=0.5, input_checks=0, output="p.toml", **PAIR)
    put("rule.toml", Path("p.toml").read_text().partition("[policy]")[0])
    for flags, is_left_out in ((FLAGS, False), (FLAGS[:2], True)):
        assert cli("score", model, "t.csv", "--config", "rule.toml", *flags, "-o", "r.csv").exit_code == 0
        done = cli("report", "r.csv", "--config", "p.toml", "-o", "page.html")
        assert done.exit_code == 0 and ("--text-column differs" in done.stderr) == is_left_out
