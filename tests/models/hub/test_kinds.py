"""Folders as people have them, against their own library."""

import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

import mcdcli
from benchmarks.folders import without_dropout
from mcdcli.errors import McdcliError
from mcdcli.models.files import model_hash
from mcdcli.models.hub.export import export_of
from mcdcli.models.hub.refusals import RefusalError
from mcdcli.settings import Settings
from tests.models.hub import tiny
from tests.models.hub.test_folders import in_this_process  # noqa: F401
from tests.scenes import put

transformers, FOLDER = tiny.transformers, Path("model")
TEXTS = ["The film is very good", "bad", "not good the film is bad " * 9 + "very good"]
ONE_LAYER = tiny._SMALL | {"num_hidden_layers": 1}


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_as_its_library(model, *columns, tokenizer=None, limit=32, **settings):
    table = pd.DataFrame(dict(zip("ab", columns, strict=False)))
    tokenizer = tokenizer or transformers.AutoTokenizer.from_pretrained(FOLDER)
    rows = (tokenizer(*row, truncation=True, max_length=limit, return_tensors="pt") for row in table.values)
    with torch.no_grad():
        wanted = torch.cat([model(**row).logits for row in rows]).softmax(1).numpy()
    file = put("t.csv", table.to_csv(index=False))
    found = without_dropout(FOLDER, file, text_column=list(table), **settings)[1]
    np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert wanted.std(axis=0).max() > 0.01


def test_a_cross_encoder_that_was_saved_from_training():
    model = tiny.bert(FOLDER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(FOLDER, truncation_side="left")
    tokenizer.save_pretrained(FOLDER)
    tokenizer.backend_tokenizer.enable_truncation(8)
    tokenizer.backend_tokenizer.save(str(FOLDER / "tokenizer.json"))
    assert_as_its_library(model, TEXTS)
    assert_as_its_library(model, TEXTS * 2, TEXTS + TEXTS[::-1])


def test_a_pair_is_typed_where_the_tokenizer_lies_elsewhere():
    model = tiny.bert(FOLDER)
    (tokenizer := transformers.AutoTokenizer.from_pretrained(FOLDER)).save_pretrained("words")
    (FOLDER / "vocab.txt").unlink()
    put("model.toml", 'tokenizer = "words/tokenizer.json"')
    assert_as_its_library(model, TEXTS, TEXTS[::-1], tokenizer=tokenizer)


def test_a_folder_with_only_a_sentencepiece_model():
    sentencepiece, written = pytest.importorskip("sentencepiece"), io.BytesIO()
    special = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    special |= {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "hard_vocab_limit": False}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=written, vocab_size=30, minloglevel=2, **special
    )
    model = tiny.save(
        FOLDER, "DebertaV2ForSequenceClassification", **ONE_LAYER, vocab_size=40, pooler_hidden_size=16
    )
    put(FOLDER / "spm.model", written.getvalue())
    put(FOLDER / "tokenizer_config.json", '{"tokenizer_class": "DebertaV2Tokenizer", "model_max_length": 32}')
    assert_as_its_library(model, TEXTS)


def test_a_decoder_with_no_padding_token_answers_at_its_last_token():
    letters = {each: at for at, each in enumerate(["<|endoftext|>", *"ĠTabdefghilmnorstvy"])}
    transformers.GPT2Tokenizer(vocab=letters, merges=[]).save_pretrained(FOLDER)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 32, "vocab_size": len(letters)}
    model = tiny.save(FOLDER, "GPT2ForSequenceClassification", **sizes)
    assert model.config.pad_token_id is None
    assert_as_its_library(model, [*TEXTS, "bed", "good<|endoftext|>"])


def test_an_export_that_holds_only_for_short_texts_is_refused_with_advice_that_works():
    sizes = {"block_size": 2, "num_random_blocks": 2, "bos_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    model = tiny.bert(FOLDER, "BigBirdForSequenceClassification", **sizes)
    with pytest.raises(RefusalError, match=r"text of 32 tokens.* Lower model_max_length"):
        mcdcli.Scorer(FOLDER, text_column="a")
    tiny.edit(FOLDER / "tokenizer_config.json", model_max_length=18)
    assert_as_its_library(model, TEXTS, limit=18)


@pytest.mark.parametrize("shards", [1, 2])
def test_weights_in_torchs_own_format(shards):
    model = tiny.bert(FOLDER)
    (FOLDER / "model.safetensors").unlink()
    tensors = model.state_dict()
    names = [f"pytorch_model-{at}.bin" for at in range(shards)] if shards > 1 else ["pytorch_model.bin"]
    places = {key: names[at % shards] for at, key in enumerate(tensors)}
    for name in names:  # the shards are in the format of torch before 1.6
        own = {key: each for key, each in tensors.items() if places[key] == name}
        torch.save(own, FOLDER / name, _use_new_zipfile_serialization=shards == 1)
    if shards > 1:
        put(FOLDER / "pytorch_model.bin.index.json", json.dumps({"weight_map": places}))
    assert_as_its_library(model, TEXTS)


class Touches:
    def __reduce__(self):
        return exec, (f"open({str(Path('ran').absolute())!r}, 'w')",)


@pytest.mark.parametrize("zipped", [True, False])
def test_weights_that_would_run_code_are_refused(zipped):
    tensors = tiny.bert(FOLDER).state_dict() | {"extra": Touches()}
    (FOLDER / "model.safetensors").unlink()
    torch.save(tensors, FOLDER / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    with pytest.raises(RefusalError, match="could run code"):
        mcdcli.Scorer(FOLDER, text_column="a")
    assert not Path("ran").exists()


def test_an_adapter_is_told_how_to_be_merged():
    FOLDER.mkdir()
    put(FOLDER / "adapter_config.json", '{"peft_type": "LORA"}')
    with pytest.raises(McdcliError, match=r"holds an adapter.*'model'\)\.merge_and_unload"):
        mcdcli.Scorer(FOLDER)


def plain_pass(x):
    session = onnxruntime.InferenceSession(export_of(FOLDER, model_hash(FOLDER), Settings(size=x.shape[2:])))
    return torch.tensor(session.run(None, {"pixel_values": x})[0]).softmax(1)


def test_segformer_and_its_reduced_labels():
    sizes = {"num_encoder_blocks": 1, "depths": [2], "hidden_sizes": [8], "num_attention_heads": [1]}
    model = tiny.save(FOLDER, "SegformerForSemanticSegmentation", **sizes, decoder_hidden_size=8)
    processor = transformers.SegformerImageProcessor(size={"height": 32, "width": 32}, do_reduce_labels=True)
    put(FOLDER / "processor_config.json", json.dumps({"image_processor": processor.to_dict()}))
    Path("photos").mkdir()
    Path("masks").mkdir()
    for at in range(4):
        picture = Image.fromarray(np.random.default_rng(at).integers(0, 256, (32, 32, 3), np.uint8))
        with torch.no_grad():
            logits = model(x := processor(picture, return_tensors="pt").pixel_values).logits
        answers = logits[0].argmax(0).numpy().repeat(4, 0).repeat(4, 1)
        mask = np.uint8(answers + 1)
        mask[:6], mask[-3:] = 0, 255
        labels = processor(picture, Image.fromarray(mask), return_tensors="np").labels[0]
        assert (labels[6:-3] == answers[6:-3]).all() and set(labels[:6].flat) == {255}
        picture.save(f"photos/{at}.png")
        Image.fromarray(mask).save(f"masks/{at}.png")
    kinds = {site["kind"] for site in mcdcli.inspect(FOLDER)["dropout_sites"]}
    assert len(kinds) == 2  # the head's dropout, and stochastic depth
    np.testing.assert_allclose(plain_pass(x.numpy()), logits.softmax(1), atol=1e-4)

    def evaluated(**flags):
        found = mcdcli.evaluate(FOLDER, "photos", "masks", positive="eel", **flags)
        return found.pop("notes"), json.dumps(found)

    notes, own = evaluated()
    assert "0 is ignored and 1 is cat" in notes[-1]
    assert own == evaluated(mask_values="1,2,3", mask_ignore="0,255")[1]
    assert own != evaluated(mask_values="3,2,1", mask_ignore="0,255")[1]
