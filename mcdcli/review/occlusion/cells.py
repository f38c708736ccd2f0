"""A row's columns and words. A column is removed by giving it other rows' values, and a word by deleting it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from mcdcli.arrow import text_array
from mcdcli.inputs.text.words import WHOLE_WORD
from mcdcli.review.occlusion.rows import Row, Rows
from mcdcli.review.occlusion.subject import Reader, Subject
from mcdcli.types import Array, Tensors

STAND_INS = 16  # values for each column, at evenly spaced ranks
FEWEST_ROWS = 5  # fewer do not show what is usual in a column


def row_reader(rows: Rows, inputs: Sequence[str]) -> Reader:
    """Make subjects of rows. `inputs` are the model's, in its order."""
    encoder, sample = rows.encoder, rows.sample
    numeric, categories = len(encoder.numeric), len(encoder.vocabularies)
    names = encoder.columns[: numeric + categories] if len(sample) >= FEWEST_ROWS else ()
    ranks = ((np.arange(STAND_INS) + 0.5) * len(sample) / STAND_INS).astype(int)
    stand_ins = [np.sort([_cell(row, at) for row in sample])[ranks].tolist() for at in range(len(names))]
    about = {"others": len(sample), "columns_untried": bool(encoder.features) and not names}

    def encoded(copies: Sequence[Row]) -> tuple[Tensors, Array]:
        """Encode rows as `score` does, and say which of them are valid."""
        texts = [text_array(column) for column in zip(*(row.texts for row in copies), strict=True)]
        batch = encoder.encode(np.stack([row.numbers for row in copies]), texts)
        valid = np.isin(np.arange(len(copies)), list(batch.problems), invert=True)
        return Tensors({name: batch.tensors[name] for name in inputs})[valid], valid

    def read(at: int) -> Subject | None:
        if (row := rows.found.get(at)) is None or not len(x := encoded([row])[0]):
            return None
        words = [
            (place, word) for place in range(categories, len(row.texts)) for word in _words(row.texts[place])
        ]
        parts: list[dict[str, Any]] = [
            {"column": name, "value": _spelled(_cell(row, place))} for place, name in enumerate(names)
        ]
        parts += [{"word": word, "text": place - categories} for place, word in words]

        def copies_without(part: int) -> Iterator[Row]:
            if part < len(names):
                return map(partial(_with_cell, row, part), stand_ins[part])
            place, word = words[part - len(names)]
            return iter([_with_cell(row, numeric + place, without_word(row.texts[place], word))])

        def without(chosen: range) -> tuple[Tensors, Array]:
            owners, copies = zip(
                *((part, copy) for part in chosen for copy in copies_without(part)), strict=True
            )
            x, valid = encoded(copies)
            return x, np.array(owners)[valid]

        return Subject(x, parts, without, about)

    return read


def _cell(row: Row, at: int) -> Any:
    return row.numbers[at] if at < len(row.numbers) else row.texts[at - len(row.numbers)]


def _with_cell(row: Row, at: int, value: Any) -> Row:
    numbers, texts = row.numbers.copy(), [*row.texts]
    if at < len(numbers):
        numbers[at] = value
    else:
        texts[at - len(numbers)] = value
    return Row(numbers, texts)


def _spelled(cell: Any) -> str:
    return cell if isinstance(cell, str) else "" if np.isnan(cell) else f"{cell:.10g}"


def _words(text: str) -> list[str]:
    """List a text's distinct words, each as it is first written."""
    found: dict[str, str] = {}
    for word in WHOLE_WORD.findall(text):
        found.setdefault(word.casefold(), word)
    return list(found.values())


def without_word(text: str, word: str) -> str:
    """Delete a word wherever it stands, with one space, which some tokenizers would count as a token."""
    kept, start = "", 0
    for found in WHOLE_WORD.finditer(text):
        if found[0].casefold() == word.casefold():
            kept, start = kept + text[start : found.start()], found.end()
            if text.startswith(" ", start) and not kept[-1:].strip():
                start += 1
            else:
                kept = kept.removesuffix(" ")
    return kept + text[start:]
