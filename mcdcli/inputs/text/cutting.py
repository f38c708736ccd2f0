"""Cut a text, or a pair, to the tokens that the tokenizers library would keep.

That library splits the whole text first, at some 150 bytes a character, and of a pair it joins each part that it cut
off the one text with each part of the other.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

Split = Callable[[str], Any]  # gives a text's Encoding, with no special tokens

_CHARACTERS_A_TOKEN = 8  # generously
_SPARE_TOKENS = 128  # lie between an excerpt's edge, which may split otherwise, and the tokens that are kept
_STEP = 1 << 15  # characters: how far a space is looked for, and how many are counted at once
_CONTEXT = 256


class Kept(NamedTuple):
    excerpt: str  # which the offsets count in
    encoding: Any
    is_cut: bool


def cut_to(room: int, texts: Sequence[str], from_left: bool, split: Split) -> list[Kept]:
    """Keep at most `room` tokens in all. Of a pair, the longer text is cut first."""
    excerpts = [_excerpt(text, room, from_left, split) for text in texts]
    counts = [len(encoding) for _, encoding in excerpts]
    shares = [room] if len(texts) == 1 else [max(room // 2, room - other) for other in counts[::-1]]
    if sum(shares) < room:  # both are cut, and the longer gets the odd token
        shares[0 if _has_more_tokens(texts[0], texts[1], split) else 1] += 1
    for (_, encoding), share in zip(excerpts, shares, strict=True):
        for length in (share + 1, share):  # each call forgets what the last one cut off
            encoding.truncate(length, direction="left" if from_left else "right")
    return [Kept(*each, count > share) for each, count, share in zip(excerpts, counts, shares, strict=True)]


def _excerpt(text: str, tokens: int, from_end: bool, split: Split) -> tuple[str, Any]:
    """Split the start or the end of a text, with more than this many tokens; or else all of it."""
    size = (tokens + _SPARE_TOKENS) * _CHARACTERS_A_TOKEN
    is_condensed = False
    while size < len(text):
        if from_end:
            furthest = max(len(text) - size - _STEP, 0)
            part = text[max(text.rfind(" ", furthest, len(text) - size), furthest) :]
        else:
            space = text.find(" ", size, size + _STEP)
            part = text[: size + _STEP if space < 0 else space]
        if len(encoding := split(part)) > tokens + _SPARE_TOKENS:
            return part, encoding
        if size > _STEP and not is_condensed:
            stretches = (text[at : at + _STEP] for at in range(0, len(text), _STEP))
            text, is_condensed = "".join(_condensed(each, split) for each in stretches), True
        size *= 2
    return text, split(text)


def _condensed(stretch: str, split: Split) -> str:
    """Keep only the ends of a stretch that is all blanks, or all one unknown word."""
    ends = stretch[:_CONTEXT] + stretch[_CONTEXT:][-_CONTEXT:]
    return ends if len(ids := split(ends).ids) <= 1 and ids == split(stretch).ids else stretch


def _has_more_tokens(first: str, second: str, split: Split) -> bool:
    """Count on in whichever text is behind, until that one ends."""
    steps, totals = (_counts(first, split), _counts(second, split)), [0, 0]
    while True:
        behind = int(totals[0] > totals[1])
        if (more := next(steps[behind], None)) is None:
            return behind == 1
        totals[behind] += more


def _counts(text: str, split: Split) -> Iterator[int]:
    """Yield how many tokens each stretch adds to what stands before it."""
    for start in range(0, len(text), _STEP):
        before = text[max(start - _CONTEXT, 0) : start]
        yield len(split(before + text[start : start + _STEP])) - len(split(before))
