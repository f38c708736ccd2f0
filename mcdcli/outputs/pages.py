"""Fills a feature's template into files that need nothing else and can fetch nothing."""

import json
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from mcdcli.outputs.atomic import replacing
from mcdcli.version import __version__


def embedded(value: Any) -> Markup:
    """Return JSON for a script element. With no `<` in it, no id can close the element or open a comment."""
    return Markup(json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"))


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mcdcli", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["embedded"] = embedded
    with replacing(path) as file:
        for text in environment.get_template(template).generate(version=__version__, **values):
            file.write(text.encode(errors="backslashreplace"))
