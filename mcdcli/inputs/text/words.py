"""How many of a text's words a model knows."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import text_array, to_floats
from mcdcli.types import Array, InputSpec, Lexicon

Span = tuple[int, int]  # of characters

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # each character is a word
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0981-\u0dff"  # accents and vowel signs
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_{_UNSPACED}](?:[^\W\d_{_UNSPACED}]|[{_MARKS}])*")
# As a reader sees it: with its digits, apostrophes and decimal marks.
WHOLE_WORD = re.compile(
    rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[{_MARKS}]|(?<=\w)['’](?=\w)|(?<=\d)[.,](?=\d))+"
)
_NUMBER = re.compile(r"\d+")
_FENCE = "\x00"
# Bags of words are often fitted without these, and their graphs do not say so.
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about above after again against all almost already also although always am an and another any are
        around as at back be became because been before being below between both but by can cannot could d did do
        does done down during each either else enough even ever every few first for from further get give go had
        has have he her here hers herself him himself his how however i if in into is it its itself just last less
        ll m made many may me might more most much must my myself neither never next no none nor not nothing now
        of off often on once one only onto or other others our ours out over own per please rather re s same see
        seem seems several she should since so some someone something sometimes still such t take than that the
        their them themselves then there these they this those though three through to together too two under
        until up upon us ve very was we well were what when where whether which while who whom whose why will
        with within without would yet you your yours yourself""",
    )
)


def unknown_words(text: str, known: Iterable[Span]) -> str | None:
    """Say so if most of a text's words lie outside the `known` spans."""
    return _complaint(*_counts(text, known, ()))


def unknown_to_graph(texts: Sequence[str], spec: InputSpec, place: int = 0) -> dict[int, str]:
    """Find the texts that are mostly unknown to a graph which splits them itself, and say so for each."""
    lexicons = [each for each in map(Lexicon._make, spec.lexicons) if each.place == place]
    if not lexicons or not texts:
        return {}
    # What stands between two spaces is looked at only once, unless a token may span them.
    chunks, rows = text_array(texts), np.arange(len(texts))
    if not any(_has_phrases(each.words) for each in lexicons):
        lists = pc.ascii_split_whitespace(chunks)
        chunks, rows = lists.flatten(), _places(pc.list_parent_indices(lists))
    coded = chunks.dictionary_encode()
    distinct, codes = coded.dictionary.to_pylist(), _places(coded.indices)
    spans = zip(*(_known_spans(distinct, each) for each in lexicons), strict=True)
    counts = [
        _counts(chunk, chain(*known), _STOP_WORDS) for chunk, known in zip(distinct, spans, strict=True)
    ]
    sums = [np.bincount(rows, each[codes], len(texts)).astype(int).tolist() for each in np.transpose(counts)]
    complaints = enumerate(map(_complaint, *sums))
    return {row: words for row, words in complaints if words and texts[row].strip()}


def _counts(text: str, known: Iterable[Span], passed_over: Collection[str]) -> tuple[int, int, int, int, int]:
    """Count what `_complaint` takes. A word is unknown if most of it lies outside the `known` spans."""
    covered = bytearray(len(text))
    for start, end in known:
        covered[start:end] = b"\x01" * (end - start)
    words, numbers = list(_WORD.finditer(text)), list(_NUMBER.finditer(text))
    lost_words, lost_numbers = (
        [each[0] for each in found if 2 * covered.count(1, *each.span()) < len(each[0])]
        for found in (words, numbers)
    )
    excused = sum(word.lower() in passed_over for word in lost_words)
    return len(words), len(lost_words), excused, len(numbers), len(lost_numbers)


def _complaint(words: int, unknown: int, excused: int, numbers: int, unknown_numbers: int) -> str | None:
    """Say so if most words are unknown. Numbers count only without words, `excused` ones only if none is known."""
    if not words:
        words, unknown = numbers, unknown_numbers
    if unknown == words:
        return "it knows no word of the text"
    if unknown - excused > words - unknown:
        return f"it does not know {unknown:,} of the text's {words:,} words"
    return None


def _places(indices: pa.Array) -> Array:
    return to_floats(indices.cast(pa.float64())).astype(np.intp)


@lru_cache(maxsize=4)
def _has_phrases(words: tuple[str, ...]) -> bool:
    return any(len(word.split()) > 1 for word in words)


def _known_spans(texts: Sequence[str], lexicon: Lexicon) -> Iterator[list[Span]]:
    """Yield each text's known tokens.

    Arrow has the regular expressions of ONNX Runtime, and changes case one character for one.
    """
    column, words = text_array(text.replace(_FENCE, " ") for text in texts), _as_set(lexicon.words)
    if change := {"LOWER": pc.utf8_lower, "UPPER": pc.utf8_upper}.get(lexicon.case):
        column = change(column)
    for fenced in pc.replace_substring_regex(column, lexicon.pattern, rf"{_FENCE}\0{_FENCE}").to_pylist():
        parts = fenced.split(_FENCE)  # what matches, and what lies between, in turns
        spans = list(pairwise(accumulate(map(len, parts), initial=0)))
        tokens = slice(0 if lexicon.splits else 1, None, 2)
        yield [span for span, token in zip(spans[tokens], parts[tokens], strict=True) if token in words]


@lru_cache(maxsize=4)
def _as_set(words: tuple[str, ...]) -> frozenset[str]:
    return frozenset(words)
