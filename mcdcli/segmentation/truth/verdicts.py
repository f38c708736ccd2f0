"""What a reviewer says of a segmentation. As a truth, 1 is one that needs correction."""

import re
from collections.abc import Sequence

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.labels.values import some_of
from mcdcli.settings.missing_values import is_missing_label
from mcdcli.types import Array

VERDICTS = ACCEPTABLE, NEEDS_CORRECTION = "acceptable", "needs correction"


def verdicts_of(texts: Sequence[str]) -> tuple[Array, Array]:
    """Return which of N images have a verdict (N,), and those verdicts (M, 1).

    Only the words are taken, since neither 0 and 1 nor yes and no say which is which.
    """
    plain = {
        text: re.sub(r"[\s_-]+", " ", text.casefold()) for text in set(texts) if not is_missing_label(text)
    }
    if strange := sorted(repr(text) for text, each in plain.items() if each not in VERDICTS):
        raise UsageError(
            f"The labels hold {some_of(strange)}, but a segmentation is either {ACCEPTABLE!r} or "
            f"{NEEDS_CORRECTION!r}. Give the review page's download; calibrate also takes a folder of masks."
        )
    found = [VERDICTS.index(plain[text]) for text in texts if text in plain]
    return np.array([text in plain for text in texts], bool), np.array(found, np.intp)[:, None]
