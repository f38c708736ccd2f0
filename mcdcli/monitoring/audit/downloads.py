"""`audit --labels` takes the downloads as `report --reviewed` does, from the first day of a routine."""

import glob
import os
from dataclasses import replace

from mcdcli.errors import UsageError
from mcdcli.labels.options import Files
from mcdcli.labels.patterns import tables_in
from mcdcli.labels.source import names_parts
from mcdcli.monitoring.audit.options import AuditOptions
from mcdcli.results.table import Results


def with_downloads(options: AuditOptions, results: Results) -> AuditOptions:
    """Put the files of each folder and pattern in its place. One that seems mistyped is refused."""
    given = options.labels
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(each, str) for each in names):
        return options
    if not any(_names_several(name, results) for name in names):
        return options
    found: list[str] = []
    for name in names:
        if (tables := [name] if names_parts(name) else tables_in(name)) is None:
            raise UsageError(
                f"--labels {name} names no downloads. Correct it, or make the folder."
                + " It takes a reviewer's verdicts; to hold the policy against masks, use evaluate."
                * results.task.per_pixel
            )
        found += tables
    if not found:
        return replace(options, labels=Files(), label_column=None, label_id_column=None)
    return replace(options, labels=Files(dict.fromkeys(found)))


def _names_several(name: str, results: Results) -> bool:
    """Tell a folder or a pattern from a file, and from columns of the results, which come first."""
    if all(results.cells(each.strip()) is not None for each in name.split(",")):
        return False
    return os.path.isdir(os.path.expanduser(name)) or (glob.escape(name) != name and not os.path.exists(name))
