"""Texts that were cut, or whose words the model mostly does not know."""

import json
import tomllib
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper, save
from tokenizers import Tokenizer, models, pre_tokenizers

import mcdcli
from mcdcli.inputs.text.words import unknown_to_graph
from mcdcli.models.onnx.lexicons import lexicons_of
from mcdcli.types import STRING, InputSpec
from tests.inputs.encoding.census import scored
from tests.inputs.text.test_text import TEXT, WORDS, reviews, tokenizer
from tests.scenes import put, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")

LIMIT, SURE = 30, {"threshold": "std=1"}


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def averaging(with_age=False):
    """The mean of one weight a token, and of an age."""
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["each"]),
        helper.make_node("ReduceMean", ["each"], ["mean"], axes=[1], keepdims=0),
        helper.make_node("Add", ["mean", "age" if with_age else "mean"], ["sum"]),
        helper.make_node("Dropout", ["sum", "rate"], ["dropped"]),
        helper.make_node("Sigmoid", ["dropped"], ["y"]),
    ]
    inputs = [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["B", "L"])]
    if with_age:
        inputs.append(helper.make_tensor_value_info("age", TensorProto.FLOAT, ["B", 1]))
    weights = {"table": np.random.default_rng(0).normal(size=(300, 1)), "rate": 0.3}
    stored = [numpy_helper.from_array(np.float32(values), name) for name, values in weights.items()]
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["B", 1])
    graph = helper.make_graph(nodes, "text", inputs, [y], stored)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), "m.onnx")
    tokenizer().save("tokenizer.json")
    put("config.json", json.dumps({"max_position_embeddings": LIMIT}))
    return "m.onnx"


def reasons(model, texts, **settings):
    return list(scored(model, pd.DataFrame({"text": texts}), **TEXT, **SURE, **settings)["reason"])


def test_a_cut_text_is_referred_unless_the_limit_is_named(cli):
    model, texts = averaging(), ["good " * (LIMIT - 1), "good " * (LIMIT - 1) + "bad"]
    file = put("t.csv", pd.DataFrame({"text": texts}).to_csv(index=False))
    result = cli("score", model, file, "--text-column", "text", "--threshold", "std=1")
    whole, cut = rows_of(result.stdout)
    assert (result.exit_code, whole["reason"], cut["reason"], cut["mean"]) == (
        0,
        "",
        "partial",
        whole["mean"],
    )
    assert cut["detail"] == f"the model saw only part of it; the text was cut to {LIMIT} tokens"
    assert reasons(model, texts, max_tokens=LIMIT) == ["", ""]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("очень плохо", "partial"),
        ("очень плохо, good.", "partial"),
        ("这部电影很差 good film", "partial"),
        ("😀", "partial"),
        ("12 34", "partial"),
        ("bad плохо", ""),
        ("good film: 10/10, 2024!!!", ""),
        ("good bad film " * 4 + "очень плохо " * 30, "partial"),
    ],
)
def test_a_text_mostly_of_unknown_words_is_referred(text, reason):
    assert reasons(averaging(), [text], max_tokens=LIMIT) == [reason]


def test_words_beyond_a_named_limit_do_not_count():
    assert reasons(averaging(), ["good bad film плохо " + "плохо " * 9], max_tokens=5) == [""]


def test_a_tokenizer_that_drops_what_it_does_not_know_is_found_out_and_one_of_bytes_knows_all():
    model, texts = averaging(), ["good film", "это очень плохо good", "?!"]
    letters = Tokenizer(models.BPE({each: at for at, each in enumerate("godfilm?!")}, []))
    letters.pre_tokenizer = pre_tokenizers.Whitespace()
    letters.save("letters.json")
    assert reasons(model, texts, tokenizer="letters.json") == ["", "partial", ""]
    octets = Tokenizer(models.BPE({c: at for at, c in enumerate(pre_tokenizers.ByteLevel.alphabet())}, []))
    octets.pre_tokenizer = pre_tokenizers.ByteLevel()
    octets.save("bytes.json")
    assert reasons(model, texts, tokenizer="bytes.json", max_tokens=LIMIT) == ["", "", ""]


@pytest.mark.parametrize("named", [{}, {"max_tokens": LIMIT}])
def test_calibration_and_its_policy_refer_the_same_texts(named):
    model, table = averaging(), reviews(300, longest=34)
    mcdcli.calibrate(model, table, refer_rate=0.5, output="p.toml", **TEXT, **named)
    policy, rows = tomllib.loads(Path("p.toml").read_text()), scored(model, table, config="p.toml")
    is_long = table["text"].str.split().map(len) >= LIMIT
    assert is_long.any() and list(rows["reason"] == "partial") == list(is_long & (not named))
    assert policy.get("max-tokens") == named.get("max_tokens")
    assert policy["policy"]["calibration-referred"] == rows["refer"].sum()


@pytest.mark.parametrize("how", [{}, {"incremental": True, "output": "r.csv"}])
def test_range_ranks_above_partial(how):
    model, table = averaging(with_age=True), reviews(300, longest=20).assign(age=np.linspace(0, 1, 300))
    mcdcli.calibrate(model, table, refer_rate=0.3, output="p.toml", **TEXT)
    new = pd.DataFrame({"id": ["a", "b"], "text": "good " * 40, "age": [99, 0.5]})
    rows = scored(model, put("t.csv", new.to_csv(index=False)), config="p.toml", **how)
    assert list(rows["reason"]) == ["range", "partial"] and "was cut" in rows["detail"][0]


def bag_of_words(*steps, width=1, texts=None):
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline

    texts = np.array([*WORDS[3:], "good film", "плохо"] if texts is None else texts)
    fitted = make_pipeline(*steps, MLPClassifier((4,), solver="lbfgs", tol=1, random_state=0))
    fitted.fit(texts, np.arange(len(texts)) % 2)
    graph = to_onnx(fitted, initial_types=[("input", StringTensorType([None, width]))])
    return put("bag.onnx", graph.SerializeToString())


@pytest.mark.parametrize("options", [{}, {"stop_words": "english"}, {"ngram_range": (1, 2)}])
def test_a_bag_of_words_refers_what_it_mostly_does_not_know(options):
    from sklearn.feature_extraction.text import TfidfVectorizer

    expected = {
        "GOOD Film!": "",
        "I think that it is a good film, with a plot": "",
        "сильная боль, good": "partial",
        "starke Brustschmerzen film": "partial",
        "плохо": "partial",  # it was fitted, but the exported graph finds only ASCII words
        "it is what it is": "partial",
        "???": "partial",
    }
    model = bag_of_words(TfidfVectorizer(**options))
    assert reasons(model, list(expected), dropout=0.2) == list(expected.values())
    np.save("texts.npy", np.array(list(expected))[:, None])
    assert list(scored(model, "texts.npy", dropout=0.2, **SURE)["reason"]) == list(expected.values())


def test_each_column_of_text_is_held_against_its_own_words():
    from sklearn.compose import ColumnTransformer
    from sklearn.feature_extraction.text import CountVectorizer

    columns = ColumnTransformer([(str(at), CountVectorizer(), at) for at in (0, 1)], sparse_threshold=0)
    model = bag_of_words(columns, width=2, texts=[["good", "film"], ["bad", "plot"]])
    table = pd.DataFrame({"title": ["good", "good"], "body": ["plot", "good"]})
    rows = scored(model, table, dropout=0.2, **SURE)
    assert list(rows["reason"]) == ["", "partial"] and rows["detail"][1].endswith("in body")


def test_later_incremental_runs_still_know_the_words():
    from sklearn.feature_extraction.text import TfidfVectorizer

    model, table = bag_of_words(TfidfVectorizer()), pd.DataFrame({"id": ["a", "b"], "text": ["good", "gut"]})
    for count in (1, 2):
        file = put("t.csv", table[:count].to_csv(index=False))
        rows = scored(model, file, dropout=0.2, incremental=True, output="r.csv", **TEXT, **SURE)
    assert list(rows["reason"]) == ["", "partial"]


@pytest.mark.parametrize(
    ("splitter", "joint"),
    [
        (helper.make_node("StringSplit", ["text"], ["tokens", "counts"]), " "),
        (helper.make_node("StringSplit", ["text"], ["tokens", "counts"], delimiter="|"), "|"),
        (
            helper.make_node(
                "Tokenizer", ["text"], ["tokens"], domain="com.microsoft", separators=[";", r"\."]
            ),
            ";",
        ),
    ],
)
def test_other_ways_of_splitting_are_followed(splitter, joint):
    pain = "pain" if joint == " " else "chest pain"
    lookup = helper.make_node(
        "LabelEncoder", ["tokens"], ["y"], domain="ai.onnx.ml", keys_strings=["fine", pain]
    )
    text = helper.make_tensor_value_info("text", TensorProto.STRING, ["B"])
    graph = ir.from_proto(helper.make_graph([splitter, lookup], "words", [text], []))
    spec = InputSpec((), STRING, lexicons=lexicons_of(graph, graph.inputs[0], lambda _: None))
    texts = [joint.join(words) for words in (["fine", pain, "x"], ["fine", "x", "y"])]
    assert list(unknown_to_graph([*texts, f"fine,{pain}"], spec)) == [1, 2]
