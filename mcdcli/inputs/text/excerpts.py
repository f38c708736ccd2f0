"""The part of a long text that outlasts its cut. A tokenizer takes some 150 bytes for each character."""

from collections.abc import Callable, Iterator, Sequence

Count = Callable[[str], int]  # of a text's tokens

_CHARACTERS_A_TOKEN = 8  # generously
_SPARE_TOKENS = 128  # lie between an excerpt's edge, which may split otherwise, and the tokens that are kept
_STEP = 1 << 15  # characters: how far a space is looked for, and how many are counted at once
_CONTEXT = 256


def excerpts(texts: Sequence[str], limit: int, cuts_left: bool, count: Count) -> Sequence[str]:
    """Shorten a text, or a pair, so that a cut to `limit` tokens leaves the same ones as of the whole."""
    found = [_excerpt(text, limit, cuts_left, count) for text in texts]
    if len(texts) == 2 and found != list(texts):
        # Where both are cut, the longer gets the odd token; so it must stay the longer.
        longer = 0 if _has_more_tokens(texts[0], texts[1], count) else 1
        found[longer] = _excerpt(texts[longer], max(limit, count(found[1 - longer])), cuts_left, count)
    return found


def _excerpt(text: str, tokens: int, from_end: bool, count: Count) -> str:
    """Return the start or the end of a text, with more than this many tokens; or else all of it."""
    size = (tokens + _SPARE_TOKENS) * _CHARACTERS_A_TOKEN
    while size < len(text):
        if from_end:
            start = len(text) - size
            space = text.rfind(" ", max(start - _STEP, 0), start)
            part = text[start if space < 0 else space :]
        else:
            part = text[: max(size, text.find(" ", size, size + _STEP))]
        if count(part) > tokens + _SPARE_TOKENS:
            return part
        size *= 2
    return text


def _has_more_tokens(first: str, second: str, count: Count) -> bool:
    """Count on in whichever text is behind, until that one ends."""
    steps, totals = (_counts(first, count), _counts(second, count)), [0, 0]
    while True:
        behind = int(totals[0] > totals[1])
        if (more := next(steps[behind], None)) is None:
            return behind == 1
        totals[behind] += more


def _counts(text: str, count: Count) -> Iterator[int]:
    """Yield how many tokens each stretch adds to what stands before it."""
    for start in range(0, len(text), _STEP):
        before = text[max(start - _CONTEXT, 0) : start]
        yield count(before + text[start : start + _STEP]) - count(before)
