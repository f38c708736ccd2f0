"""SentencePiece's mark of a word's start makes no word known."""

from tokenizers import Tokenizer, models, pre_tokenizers

from mcdcli.inputs.text.tokens import make_token_encoder
from mcdcli.settings import Settings
from mcdcli.types import InputSpec


def test_a_word_of_one_unknown_character_is_unknown(tmp_path):
    tokenizer = Tokenizer(models.Unigram([("<unk>", 0.0), ("▁", -2.0), ("▁pain", -1.0)], unk_id=0))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.save(str(path := tmp_path / "tokenizer.json"))
    encoder = make_token_encoder([InputSpec((None,), "int64")], Settings(tokenizer=path))
    assert encoder.encode(["痛", "pain", "pain 痛"]).unknown == {(0, 0): "it knows no word of the text"}
