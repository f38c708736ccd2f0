"""A long text is cut without being split whole, and gets the tokens of the whole."""

import random

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from mcdcli.inputs.text import cutting, tokens
from mcdcli.settings import Settings
from mcdcli.types import InputSpec

ROOM = 41  # odd, so that one of a pair gets more
SPECS = [InputSpec((None,), "int64", name=name) for name in ("input_ids", "token_type_ids")]
WORDS = ["the", "film", "was", "unwatchable", "good,", "12345", "naïve", "电影", "\n", "aaaa"]


JOINERS = {
    "wordpiece": processors.BertProcessing(("|", 1), ("|", 1)),
    "bytes": processors.RobertaProcessing(("|", 1), ("|", 1)),
    "one piece": processors.TemplateProcessing("| $A", "| $A | $B:1 |:1", [("|", 1)]),  # as Llama's: no words
    "bare": None,
}


def trained(kind):
    made = Tokenizer(models.WordPiece(unk_token="?") if kind == "wordpiece" else models.BPE(unk_token="?"))
    if kind == "one piece":
        made.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        made.pre_tokenizer = (
            pre_tokenizers.ByteLevel() if kind == "bytes" else pre_tokenizers.BertPreTokenizer()
        )
    trainer = trainers.WordPieceTrainer if kind == "wordpiece" else trainers.BpeTrainer
    made.train_from_iterator(WORDS, trainer(vocab_size=60, special_tokens=["?", "|"], show_progress=False))
    if JOINERS[kind]:
        made.post_processor = JOINERS[kind]
    return made


def encoder_of(tokenizer, side, columns, folder):
    tokenizer.enable_truncation(ROOM + tokenizer.num_special_tokens_to_add(columns == 2), direction=side)
    tokenizer.save(str(file := folder / "tokenizer.json"))
    return tokens.make_token_encoder(SPECS, Settings(tokenizer=file, text_column=("a", "b")[:columns]))


def some_text(draw):
    prose = draw.choice([" ", " ", ""]).join(draw.choices(WORDS, k=draw.choice([1, 8, 12, 20, 50, 52])))
    return draw.choice([prose, prose, prose + " " * 150 + "film", "good," + " " * 150 + prose])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("kind", JOINERS)
def test_the_tokens_are_those_of_the_whole_text(kind, columns, side, tmp_path, monkeypatch):
    monkeypatch.setattr(cutting, "_STEP", 60)
    monkeypatch.setattr(cutting, "_SPARE_TOKENS", 16)
    monkeypatch.setattr(cutting, "_CHARACTERS_A_TOKEN", 1)
    encoder, draw = encoder_of(whole := trained(kind), side, columns, tmp_path), random.Random(0)
    rows = [[some_text(draw) for _ in range(columns)] for _ in range(20)]
    long = " ".join(WORDS * 5)
    rows += [each[:columns] for each in ([long, long], [long + " was", long], [long, long + " was"])]
    found, wanted = encoder.encode(*zip(*rows, strict=True)), [whole.encode(*row) for row in rows]
    assert list(map(list, found.tensors["input_ids"])) == [each.ids for each in wanted]
    assert list(map(list, found.tensors["token_type_ids"])) == [each.type_ids for each in wanted]
    assert found.cut == [at for at, each in enumerate(wanted) if each.overflowing]


@pytest.mark.parametrize("from_left", [True, False])
@pytest.mark.parametrize("lengths", [(40_000,), (40_000, 500), (5_000, 6_000)])
def test_little_is_split_at_once_and_little_is_left_over(lengths, from_left):
    tokenizer, given = trained("bare"), []

    def split(text):
        given.append(len(text))
        return tokenizer.encode(text)

    kept = cutting.cut_to(ROOM, ["the film " * each for each in lengths], from_left, split)
    assert max(given) < 35_000 and sum(given) < 120_000
    assert sum(len(each.encoding) for each in kept) == ROOM
    assert all(each.is_cut and len(each.encoding.overflowing) <= 1 for each in kept)


@pytest.mark.parametrize("from_left", [True, False])
@pytest.mark.parametrize("filling", [" ", "a"])
def test_blanks_and_an_endless_word_are_not_split_at_once(filling, from_left, monkeypatch):
    monkeypatch.setattr(cutting, "_STEP", 4000)
    tokenizer, given = trained("wordpiece"), []
    tokenizer.post_processor = processors.Sequence([])
    text = "the " + filling * 30_000 + " film " + filling * 30_000 + " was"
    (kept,) = cutting.cut_to(
        ROOM, [text], from_left, lambda part: given.append(len(part)) or tokenizer.encode(part)
    )
    assert kept.encoding.ids == tokenizer.encode(text).ids and not kept.is_cut
    assert max(given) < len(text) / 3


@pytest.mark.parametrize("length", [5000, 5001])
@pytest.mark.parametrize("from_left", [True, False])
def test_a_run_with_no_space_is_split_from_its_own_edge(from_left, length):
    pieces = models.BPE({"a": 0, "aa": 1}, [("a", "a")])  # leaves an odd letter at the end
    tokenizer = Tokenizer(pieces if from_left else models.Unigram([("a", -1.0), ("aa", -1.0)]))
    (kept,) = cutting.cut_to(ROOM, ["a" * length], from_left, tokenizer.encode)
    whole = tokenizer.encode("a" * length).ids
    assert kept.encoding.ids == (whole[-ROOM:] if from_left else whole[:ROOM])
