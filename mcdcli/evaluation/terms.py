"""Picks the terms that a page must explain."""

import re
import tomllib
from importlib.resources import files


def terms_in(page: str) -> list[tuple[str, str]]:
    """Return each term of terms.toml that some HTML uses, with its meaning, in the alphabet's order."""
    text = " ".join(re.sub(r"<[^>]*>", " ", str(page).replace("<wbr>", "")).split())
    terms = tomllib.loads((files("mcdcli.evaluation") / "terms.toml").read_text("utf-8"))
    return [
        (term, terms[term]["meaning"])
        for term in sorted(terms, key=str.lower)
        if re.search(rf"(?<!\w)({terms[term]['pattern']})(?!\w)", text, re.IGNORECASE)
    ]
