"""The flags that say where labels come from."""

import os
from dataclasses import dataclass
from typing import Any

from mcdcli.settings import values as v
from mcdcli.settings.options import declare


def _labels(given: Any) -> Any:
    return os.fspath(given) or None if isinstance(given, str | os.PathLike) else given


# fmt: off
@dataclass(frozen=True)
class LabelOptions:
    labels: Any = declare(
        "Labels", None, _labels, "L",
        "The true labels: a column of the input table, folders (each image's folder name), or a CSV of ids and "
        "labels.")
    label_column: str | None = declare(
        "Labels", None, lambda given: given if isinstance(given, str) else ",".join(v.names(given)), "NAME",
        "The labels file's column of labels. Default: label.")
    label_id_column: str | None = declare(
        "Labels", None, v.unless_empty(v.text), "NAME",
        "The labels file's column of ids. Default: id, else the first.")
# fmt: on
