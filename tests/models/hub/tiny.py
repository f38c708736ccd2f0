"""Folders of tiny models, saved by their own libraries."""

import json

import pytest
import torch

transformers, timm = pytest.importorskip("transformers"), pytest.importorskip("timm")

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "the",
    "film",
    "is",
    "good",
    "bad",
    "not",
    "very",
    "##s",
]
NAMES = {0: "cat", 1: "dog, hound", 2: "eel"}
_SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}


def save(folder, architecture, **config):
    torch.manual_seed(0)
    made = getattr(transformers, architecture)
    model = made(made.config_class(**{"id2label": NAMES, "initializer_range": 0.4} | config)).eval()
    model.save_pretrained(folder)
    return model


def bert(folder, architecture="BertForSequenceClassification", **config):
    """With a vocab.txt and no tokenizer.json, as older folders are."""
    config |= {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.3, "max_position_embeddings": 32}
    model = save(folder, architecture, **_SMALL, vocab_size=len(WORDS), pad_token_id=0, **config)
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    (folder / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "BertTokenizer", "do_lower_case": true}'
    )
    return model


def qwen(folder):
    letters = {each: at for at, each in enumerate("ĠTabdefghilmnorstvy")}
    tokenizer = transformers.Qwen2Tokenizer(vocab=letters | {"<|endoftext|>": len(letters)}, merges=[])
    tokenizer.save_pretrained(folder)
    config = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id, "attention_dropout": 0.3}
    return save(folder, "Qwen2ForSequenceClassification", **_SMALL, **config, num_key_value_heads=1)


def vit(folder, rate=0.0):
    rates = {"hidden_dropout_prob": rate, "attention_probs_dropout_prob": 2 * rate}
    model = save(folder, "ViTForImageClassification", **_SMALL, **rates, image_size=16, patch_size=8)
    processor = {"image_processor_type": "CLIPImageProcessor", "size": 19, "crop_size": 16}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model


def timms(folder, name, size=32, **arguments):
    torch.manual_seed(0)
    overlay = {"input_size": (3, size, size)}
    model = timm.create_model(name, num_classes=3, pretrained_cfg_overlay=overlay, **arguments).eval()
    config = {"label_names": list(NAMES.values())}
    timm.models.save_for_hf(model, folder, config, model_args=arguments, safe_serialization=True)
    return model


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
