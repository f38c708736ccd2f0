"""The files beside an ONNX export give the tokens that transformers gives, and it is not asked."""

import json
import shlex

import pandas as pd
import pytest
import torch

import mcdcli
from mcdcli.inputs.text.conventions import declared_limit, first_position
from mcdcli.inputs.text.files import tokenizer_hash
from mcdcli.inputs.text.tokens import make_token_encoder
from mcdcli.settings import Settings
from mcdcli.types import InputSpec
from tests.inputs.encoding.census import without_dropout
from tests.inputs.text.test_text import TEXT, Attending, Averaging, exported, reviews, tokenizer
from tests.models.hub import tiny
from tests.scenes import put

transformers = tiny.transformers
LIMIT = 16
TEXTS = ["The film", "is not very good the film is bad " * 3 + "Good", "Thé [SEP] film"]
PIECES = [
    (each, -1.0)
    for each in ("<unk>", "<pad>", "[CLS]", "[SEP]", "<cls>", "<sep>", "▁", *"TGabdefghilmnorstvy")
]


def saved(kind, folder, leftover=None, **options):
    letters = {
        piece.replace("▁", "Ġ" if kind == "Roberta" else "▁"): at for at, (piece, _) in enumerate(PIECES)
    }
    vocabulary = {
        "Bert": {"vocab": {word: at for at, word in enumerate([*tiny.WORDS, "The", "Good"])}},
        "Roberta": {"vocab": letters, "merges": []},
        "Llama": {"vocab": letters, "merges": [], "pad_token": "<pad>"},
    }.get(kind, {"vocab": PIECES})
    made = getattr(transformers, f"{kind}Tokenizer")(**vocabulary, model_max_length=LIMIT, **options)
    made.save_pretrained(folder)
    if leftover:
        made.backend_tokenizer.enable_truncation(5, direction=leftover)
        made.backend_tokenizer.enable_padding(direction=leftover, length=5)
        made.backend_tokenizer.save(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("length", [None, LIMIT])
@pytest.mark.parametrize(
    ("kind", "options", "edits"),
    [
        ("Bert", {"truncation_side": "left"}, {}),
        ("Bert", {"leftover": "right"}, {}),
        ("Bert", {"leftover": "left"}, {}),
        ("Bert", {"leftover": "left"}, {"truncation_side": "right", "padding_side": "right"}),
        ("Bert", {}, {"do_lower_case": False}),
        ("Bert", {"do_lower_case": False}, {"do_lower_case": True, "strip_accents": False}),
        (
            "Bert",
            {"do_lower_case": False},
            {"do_lower_case": True, "tokenizer_class": "PreTrainedTokenizerFast"},
        ),
        ("Bert", {}, {"split_special_tokens": True, "pad_token": "[MASK]"}),
        ("Roberta", {}, {"do_lower_case": True, "add_prefix_space": True}),
        ("DebertaV2", {"unk_token": "<unk>"}, {"do_lower_case": True}),
        ("Albert", {}, {"do_lower_case": False}),
        ("XLNet", {}, {}),
        ("Llama", {}, {}),
        ("Llama", {"padding_side": "right"}, {}),
    ],
)
def test_the_tokens_are_the_librarys(kind, options, edits, length, tmp_path):
    saved(kind, tmp_path, **options)
    tiny.edit(tmp_path / "tokenizer_config.json", **edits)
    specs = [InputSpec((length,), "int64", name=name) for name in ("input_ids", "attention_mask")]
    library = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for names, columns in (("a", [TEXTS]), (("a", "b"), [TEXTS, TEXTS[::-1]])):
        found = make_token_encoder(specs, Settings(model_folder=tmp_path, text_column=names)).encode(*columns)
        wanted = library(*columns, truncation=True, padding="max_length" if length else False)
        for name, rows in found.tensors.items():
            assert list(map(list, rows)) == wanted[name]


@pytest.mark.parametrize("edit", [{"truncation_side": "left"}, {"do_lower_case": False}])
def test_a_policy_notices_what_overrules_the_tokenizer(edit, tmp_path):
    saved("Bert", tmp_path)
    before = tokenizer_hash(settings := Settings(model_folder=tmp_path, **TEXT))
    tiny.edit(tmp_path / "tokenizer_config.json", mask_token="[MASK]")
    assert tokenizer_hash(settings) == before
    tiny.edit(tmp_path / "tokenizer_config.json", **edit)
    assert tokenizer_hash(settings) != before


def test_a_tokenizer_with_no_file_of_transformers_keeps_its_own_limit(tmp_path):
    (alone := tokenizer()).enable_truncation(5)
    alone.save(str(file := tmp_path / "tokenizer.json"))
    assert make_token_encoder([InputSpec((None,), "int64")], Settings(tokenizer=file)).limit == 5


@pytest.mark.parametrize(
    ("family", "pad"),
    [
        ("Bert", 0),
        ("Roberta", 0),
        ("Roberta", 3),
        ("MPNet", 0),
        ("RobertaPreLayerNorm", 1),
        ("IBert", 1),
        ("Esm", 1),
    ],
)
def test_the_positions_and_the_limit_are_the_librarys(family, pad):
    config = getattr(transformers, f"{family}Config")(
        vocab_size=9, pad_token_id=pad, max_position_embeddings=LIMIT, **tiny._SMALL
    )
    model, seen = getattr(transformers, f"{family}Model")(config), []
    model.embeddings.position_embeddings.register_forward_pre_hook(
        lambda _, given: seen.extend(given[0][0].tolist())
    )
    model(torch.full((1, declared_limit(config.to_dict())), 5))
    assert seen == list(range(first_position(config.to_dict()), LIMIT))


def test_padding_with_no_mask_needs_the_users_word(tmp_path, cli):
    (network, model), table = exported(Averaging, "onnx", tmp_path, 6), pd.DataFrame({"text": ["good film"]})
    with pytest.raises(mcdcli.UsageError, match=r"no attention mask.* add --shape 6\."):
        mcdcli.score(model, table, **TEXT)
    wanted = network(torch.tensor([[2, 3, 5, 1, 1, 1]]))[0, 1].item()
    assert without_dropout(model, table, shape=6, **TEXT)["mean"][0] == pytest.approx(wanted, abs=1e-5)
    file = put(tmp_path / "t.csv", table.to_csv(index=False))
    command = mcdcli.inspect(model, **TEXT)["command"].replace("TABLE", str(file))
    assert cli(*shlex.split(command)[1:]).exit_code == 0


def test_a_first_run_is_told_of_that_word_too(tmp_path):
    def plain():
        network = Averaging()
        network.drop = torch.nn.Identity()
        return network

    model, table = exported(plain, "onnx", tmp_path, 6)[1], {"text": ["good film"]}
    with pytest.raises(mcdcli.McdcliError, match=r"Scorer\(model, shape=6, dropout=0.2\)"):
        mcdcli.score(model, table, **TEXT)
    assert len(mcdcli.score(model, table, shape=6, dropout=0.2, **TEXT)) == 1


def test_a_fixed_length_is_refused_where_nothing_can_pad_it(tmp_path):
    model = exported(Attending, "onnx", tmp_path, 6)[1]
    tokenizer(["[UNK]", "end", "[CLS]", "good"]).save(str(tmp_path / "tokenizer.json"))
    put(tmp_path / "config.json", json.dumps({"model_type": "gpt2", "pad_token_id": None}))
    with pytest.raises(mcdcli.UsageError, match="Add the pad_token_id"):
        mcdcli.score(model, pd.DataFrame({"text": ["good"]}), **TEXT)


@pytest.mark.parametrize(("kind", "pad"), [("Roberta", None), ("Roberta", 1), ("Llama", None)])
def test_a_decoder_that_knows_no_padding_is_not_padded_after_its_text(kind, pad, tmp_path):
    saved(kind, tmp_path)  # both can pad, and only Llama's does so on the left
    transformers.Qwen2Config(pad_token_id=pad).save_pretrained(tmp_path)
    specs = [InputSpec((LIMIT,), "int64", name=name) for name in ("input_ids", "attention_mask")]
    settings = Settings(model_folder=tmp_path, **TEXT)
    if (kind, pad) == ("Roberta", None):
        with pytest.raises(mcdcli.UsageError, match="export it for any length"):
            make_token_encoder(specs, settings)
    else:
        assert make_token_encoder(specs, settings).padding.id == 1


def test_a_policy_refuses_tokens_that_are_cut_or_padded_otherwise(tmp_path):
    model, table, policy = (
        exported(Attending, "onnx", tmp_path, 9)[1],
        reviews(60, longest=8),
        tmp_path / "p.toml",
    )
    mcdcli.calibrate(model, table, refer_rate=0.3, input_checks=0, output=policy, **TEXT)
    wanted = mcdcli.score(model, table, config=policy)
    for edit in ({"padding_side": "left"}, {"pad_token": "the"}, {"model_max_length": 5}):
        put(tmp_path / "tokenizer_config.json", json.dumps(edit))
        with pytest.raises(mcdcli.UsageError, match="calibrated on texts that were cut at 9 tokens"):
            mcdcli.score(model, table, config=policy)
    put(tmp_path / "tokenizer_config.json", json.dumps({"padding_side": "right", "model_max_length": 99}))
    assert mcdcli.score(model, table, config=policy) == wanted
