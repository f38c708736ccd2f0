"""Texts as tokens and as strings, against the models' own libraries."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn

import mcdcli
from tests.inputs.encoding.census import FORMATS, saved, scored, seeded, without_dropout
from tests.scenes import put, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")

WORDS = ["[UNK]", "[PAD]", "[CLS]", "good", "bad", "film", "plot", "very", "not", "the"]
LIMIT = 48
TEXT = {"text_column": "text"}


def tokenizer(words=WORDS):
    made = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "[UNK]"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)])
    return made


def reviews(count, seed=0, longest=40):
    random = np.random.default_rng(seed)
    texts = [" ".join(random.choice(WORDS[3:], random.integers(1, longest))) for _ in range(count)]
    labels = [int(text.count("good") > text.count("bad")) for text in texts]
    return pd.DataFrame({"id": [f"T{at}" for at in range(count)], "text": texts, "label": labels})


class Attending(nn.Module):
    """Dropout on the tokens, on attention's weights and in the head, as in BERT."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(len(WORDS), 6), nn.Embedding(LIMIT, 6)
        self.drop, self.key, self.out = nn.Dropout(0.2), nn.Linear(6, 6), nn.Linear(6, 2)

    def forward(self, input_ids, attention_mask):
        x = self.drop(self.words(input_ids) + self.places(attention_mask.cumsum(1) - 1))
        scores = x @ self.key(x).transpose(1, 2) / 4 - 1e4 * (1 - attention_mask[:, None, :]).float()
        return self.out(self.drop((x + self.drop(scores.softmax(2)) @ x)[:, 0])).softmax(1)


class Averaging(nn.Module):
    """It takes no mask, so any padding would change its answer. Its dropout sees batch and tokens merged."""

    def __init__(self):
        super().__init__()
        self.words, self.drop, self.out = nn.Embedding(len(WORDS), 6), nn.Dropout(0.2), nn.Linear(6, 2)

    def forward(self, x):
        flat = self.drop(self.words(x).reshape(-1, 6))
        return self.out(flat.reshape(x.size(0), -1, 6).mean(1)).softmax(1)


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.lstm = nn.Embedding(len(WORDS), 6), nn.LSTM(6, 5, batch_first=True)
        self.drop, self.out = nn.Dropout(0.2), nn.Linear(5, 2)

    def forward(self, text, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(self.drop(self.words(text)), lengths, True, False)
        return self.out(self.drop(self.lstm(packed)[1][0][-1])).softmax(1)


class Tagging(Averaging):
    def forward(self, x):
        return self.out(self.drop(self.words(x)))


def tensors_for(network, text):
    ids = torch.tensor([tokenizer().encode(text).ids[:LIMIT]])
    others = {Attending: (torch.ones_like(ids),), Packed: (torch.tensor([ids.shape[1]]),)}
    return (ids, *others.get(type(network), ()))


def exported(make, format, folder, length=None):
    folder.mkdir(exist_ok=True)
    network = seeded(make)
    examples = tuple(torch.cat([each] * 2) for each in tensors_for(network, "good " * ((length or 9) - 1)))
    tokenizer().save(str(folder / "tokenizer.json"))
    put(folder / "config.json", json.dumps({"max_position_embeddings": LIMIT}))
    names = ["input_ids", "attention_mask"][: len(examples)]
    return network, saved(network, examples, format, folder, names, free_length=length is None)


def plain(network, texts):
    return [network(*tensors_for(network, text))[0, 1].item() for text in texts]


@pytest.fixture(scope="module")
def attending(tmp_path_factory):
    return exported(Attending, "onnx", tmp_path_factory.mktemp("attending"))


@pytest.mark.parametrize(
    ("make", "format", "engine"),
    [
        *((make, format, "auto") for make in (Attending, Averaging) for format in FORMATS),
        (Attending, "traced", "torch"),
        (Packed, "scripted", "auto"),
    ],
)
def test_a_text_scores_as_in_torch_whatever_its_batch_and_neighbours(make, format, engine, tmp_path):
    (network, model), table = exported(make, format, tmp_path), reviews(40, longest=14)
    table.loc[3, "text"], table.loc[4, "text"] = "good " * 39, "bad"
    settings = TEXT | {"engine": engine}
    np.testing.assert_allclose(
        without_dropout(model, table, **settings)["mean"], plain(network, table["text"]), atol=1e-5
    )
    together = scored(model, table, batch_size=32, **settings)
    assert list(together["id"]) == list(table["id"]) and together["std"].min() > 1e-3
    for other in (
        scored(model, table, batch_size=1, **settings),
        scored(model, table[::-1], **settings)[::-1],
    ):
        np.testing.assert_allclose(other[["mean", "std"]], together[["mean", "std"]], atol=1e-5)


def test_the_spread_is_that_of_torchs_own_dropout(attending):
    (network, model), table = attending, reviews(3, longest=45, seed=3)
    torch.manual_seed(0)
    network.train()
    own = [
        network(*(x.repeat(6000, 1) for x in tensors_for(network, text)))[:, 1].std().item()
        for text in table["text"]
    ]
    network.eval()
    np.testing.assert_allclose(scored(model, table, passes=3000, **TEXT)["std"], own, rtol=0.06)


@pytest.mark.parametrize(("format", "length"), [("onnx", 20), ("onnx", 40), ("pt2", 40)])
def test_padding_to_a_fixed_length_changes_no_figure(attending, format, length, tmp_path):
    table, model = reviews(12, longest=19), exported(Attending, format, tmp_path, length)[1]
    found, expected = (scored(each, table, **TEXT)[["mean", "std"]] for each in (model, attending[1]))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_masks_beyond_their_budget_are_drawn_again_alike(attending, monkeypatch):
    expected = scored(attending[1], reviews(6), **TEXT)
    monkeypatch.setattr("mcdcli.sampling.token_masks.PACKED_BYTES", 1)
    assert scored(attending[1], reviews(6), **TEXT).equals(expected)


def test_a_tokenizers_own_padding_is_not_used(attending, tmp_path):
    padding = tokenizer()
    padding.enable_padding(length=30, pad_id=1)
    padding.save(str(tmp_path / "padding.json"))
    found = scored(attending[1], reviews(5), tokenizer=tmp_path / "padding.json", **TEXT)
    assert found.equals(scored(attending[1], reviews(5), **TEXT))


def test_an_empty_text_is_invalid_and_a_long_one_is_cut(attending, cli, tmp_path):
    texts = ["good film", "", " \t", "good bad " * 200, '=1+1, "the"\nplot', "NA"]
    file = put(tmp_path / "t.csv", reviews(6).assign(text=texts).to_csv(index=False))
    result = cli("score", attending[1], file, "--text-column", "text")
    rows = rows_of(result.stdout)
    assert result.exit_code == 3 and [row["reason"] == "invalid" for row in rows] == [0, 1, 1, 0, 0, 0]
    assert rows[1]["detail"] == "line 3: no text in column text" and rows[0]["text"] == "good film"
    assert (
        rows[3]["detail"].endswith(f"the text was cut to {LIMIT} tokens") and "cut" not in rows[0]["detail"]
    )
    expected = plain(attending[0], [texts[at] for at in (0, 3, 4, 5)])
    np.testing.assert_allclose(
        without_dropout(attending[1], file, **TEXT)["mean"].dropna(), expected, atol=1e-5
    )
    short = without_dropout(attending[1], file, max_tokens=3, **TEXT)
    assert short["mean"][3] == pytest.approx(plain(attending[0], ["good bad"])[0], abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "takes a text's tokens; name its column with --text-column"),
        ({"text_column": "review"}, "no column 'review', which --text-column names"),
        ({"max_tokens": 9}, "--max-tokens is for text"),
        (TEXT | {"max_tokens": 49}, "takes at most 48"),
        (TEXT | {"max_tokens": 1}, "hold no text"),
        (TEXT | {"tokenizer": __file__}, "is not a tokenizer"),
        (TEXT | {"missing": "nan"}, "--missing does nothing"),
    ],
)
def test_wrong_flags_are_refused(attending, settings, words):
    with pytest.raises(mcdcli.UsageError, match=words):
        mcdcli.score(attending[1], reviews(4), **settings)


def test_a_model_without_its_tokenizer_or_that_answers_for_each_token_is_refused(attending, tmp_path):
    alone = put(tmp_path / "m.onnx", attending[1].read_bytes())
    with pytest.raises(mcdcli.UsageError, match=r"no tokenizer\.json lies beside it"):
        mcdcli.score(alone, reviews(2), **TEXT)
    assert "--tokenizer FILE" in mcdcli.inspect(alone)["command"]
    with pytest.raises(mcdcli.McdcliError, match="answers for each token"):
        mcdcli.score(exported(Tagging, "onnx", tmp_path / "tags")[1], reviews(2), **TEXT)


def test_inspects_command_works(attending, cli, tmp_path):
    file, shown = put(tmp_path / "t.csv", reviews(3).to_csv(index=False)), cli("inspect", attending[1]).stdout
    assert "mask ?x?" in shown and "attention_mask: int64" in shown
    command = mcdcli.inspect(attending[1])["command"].replace("TABLE", str(file)).replace("COLUMN", "text")
    assert len(rows_of(cli(*shlex.split(command)[1:]).stdout)) == 3


def test_text_goes_through_calibrate_incremental_runs_and_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, table = exported(Attending, "onnx", tmp_path)[1], reviews(400)
    options = {"refer_rate": 0.5, "novelty": 0.02, "second_opinion": True}
    mcdcli.calibrate(
        model, put("all.csv", table.to_csv(index=False)), "label", output="p.toml", **options, **TEXT
    )

    def run(table):
        return scored(
            model, put("t.csv", table.to_csv(index=False)), config="p.toml", incremental=True, output="r.csv"
        )

    table = reviews(20, seed=1)
    run(table[:12])
    table.loc[0, "text"] = "not <b>good</b> film"
    found = run(table)
    assert len(found) == 21 and list(found["id"][~found["current"]]) == ["T0"]
    current = found[found["current"]].set_index("id").loc[table["id"]]
    np.testing.assert_allclose(current["risk"], scored(model, table, config="p.toml")["risk"], atol=1e-4)
    mcdcli.report("r.csv", "page.html")
    assert current[current["refer"]]["text"].iloc[-1] in (tmp_path / "page.html").read_text()
    tokenizer([*WORDS[:3], *WORDS[:2:-1]]).save("tokenizer.json")
    with pytest.raises(mcdcli.UsageError, match="another tokenizer"):
        mcdcli.score(model, table, config="p.toml")
    with pytest.raises(mcdcli.UsageError, match="tokenizer"):
        run(reviews(21, seed=1))


def test_a_graph_that_takes_strings_is_handed_the_text(tmp_path):
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline

    table = reviews(80)
    fitted = make_pipeline(TfidfVectorizer(), MLPClassifier((8,), learning_rate_init=0.05, random_state=0))
    fitted.fit(table["text"], table["label"])
    onnx = to_onnx(fitted, initial_types=[("input", StringTensorType([None, 1]))])
    model, table = put(tmp_path / "m.onnx", onnx.SerializeToString()), reviews(9, seed=1)
    table.loc[0, "text"], table.loc[8, "text"] = "GOOD Café film", ""
    found = without_dropout(model, table, **TEXT)
    np.testing.assert_allclose(found["mean"][:8], fitted.predict_proba(table["text"][:8])[:, 1], atol=1e-4)
    assert found["reason"][8] == "invalid" and "--text-column COLUMN" in mcdcli.inspect(model)["command"]
    with pytest.raises(mcdcli.UsageError, match="--max-tokens does nothing"):
        mcdcli.score(model, table, dropout=0.1, max_tokens=9, **TEXT)


def test_a_tokenizer_with_more_tokens_than_the_embeddings_is_refused(attending, tmp_path):
    tokenizer([*WORDS, "more"]).save(str(tmp_path / "other.json"))
    with pytest.raises(mcdcli.UsageError, match="knows 11 tokens, but the model knows 10"):
        mcdcli.score(attending[1], reviews(2), tokenizer=tmp_path / "other.json", **TEXT)


def test_members_with_other_vocabularies_are_refused(tmp_path):
    first, second = (exported(Averaging, "onnx", tmp_path / name)[1] for name in "ab")
    assert len(scored(first, reviews(2), ensemble=[second], **TEXT)) == 2
    tokenizer([*WORDS[:3], *WORDS[:2:-1]]).save(str(tmp_path / "b" / "tokenizer.json"))
    with pytest.raises(mcdcli.UsageError, match="another vocabulary"):
        mcdcli.score(first, reviews(2), ensemble=[second], **TEXT)


def test_a_scorer_refuses_a_tokenizer_that_was_replaced_under_it(tmp_path):
    scorer = mcdcli.Scorer(exported(Averaging, "onnx", tmp_path)[1], **TEXT)
    assert len(scorer.score_inputs(reviews(2))) == 2
    tokenizer([*WORDS[:3], *WORDS[:2:-1]]).save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(mcdcli.McdcliError, match="tokenizer changed while it was in use"):
        scorer.score_inputs(reviews(2))


class Placed(Attending):
    def forward(self, input_ids, position_ids):
        return self.out(self.drop(self.words(input_ids) * self.places(position_ids)).mean(1)).softmax(1)


@pytest.mark.parametrize(("kind", "first"), [("bert", 0), ("roberta", 2)])
def test_positions_start_where_the_models_own_do(kind, first, tmp_path):
    network, ids = seeded(Placed), torch.tensor([[2, 3, 4, 5]] * 2)
    model = saved(
        network, (ids, ids.clone()), "onnx", tmp_path, ["input_ids", "position_ids"], free_length=True
    )
    tokenizer().save(str(tmp_path / "tokenizer.json"))
    put(tmp_path / "config.json", json.dumps({"model_type": kind}))
    found = without_dropout(model, pd.DataFrame({"text": ["good bad film"]}), **TEXT)
    assert found["mean"][0] == pytest.approx(
        network(ids, torch.arange(4)[None] + first)[0, 1].item(), abs=1e-5
    )


def test_inspect_asks_for_the_text_where_only_a_tokenizer_shows_that_one_is_taken(cli, tmp_path):
    _, model = exported(Averaging, "traced", tmp_path)
    assert "--text-column COLUMN" in cli("inspect", model).stdout
