"""The flags that say where labels come from."""

import os
from dataclasses import dataclass
from typing import Any

from mcdcli.labels.patterns import is_table, matching
from mcdcli.settings import values as v
from mcdcli.settings.options import declare


class Files(tuple[str, ...]):
    """Several labels files, as against a sequence of labels."""


def _labels(given: Any) -> Any:
    names = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(names, list | tuple) or not all(isinstance(each, str | os.PathLike) for each in names):
        return given
    if len(names) > 1 and not any(isinstance(each, os.PathLike) or is_table(each) for each in names):
        return given
    files = Files(dict.fromkeys(each for name in names for each in _expanded(os.fspath(name))))
    return files if len(files) > 1 else next(iter(files), None) or None


def _expanded(name: str) -> list[str]:
    """Expand a pattern into the files that it names. Any other name may be a column's."""
    return (is_table(name) and matching(name)) or [name]


# fmt: off
@dataclass(frozen=True)
class LabelOptions:
    labels: Any = declare(
        "Labels", None, _labels, "L",
        "The true labels: a column of the input table, folders (each image's folder name), or a CSV of ids and "
        "labels; for segmentation, a folder of masks. Repeat it for several files, or quote a pattern such "
        "as 'labels/*.csv'.", repeatable=True)
    label_column: str | None = declare(
        "Labels", None, lambda given: given if isinstance(given, str) else ",".join(v.names(given)), "NAME",
        "The labels file's column of labels. Default: label.")
    label_id_column: str | None = declare(
        "Labels", None, v.unless_empty(v.text), "NAME",
        "The labels file's column of ids. Default: id, else the first.")
# fmt: on

    @property
    def read(self) -> list[tuple[str, Any]]:
        """List the labels files, which no output may replace."""
        return [("the labels", each) for each in (self.labels if isinstance(self.labels, Files) else [self.labels])]
