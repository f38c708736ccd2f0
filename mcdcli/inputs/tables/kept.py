"""The globs of --keep, which must be names before a run knows its columns."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from mcdcli.errors import UsageError
from mcdcli.inputs.kinds import input_kind
from mcdcli.inputs.source import InMemory, Input
from mcdcli.inputs.tables.columns import is_glob
from mcdcli.settings import Settings


def with_kept_named(inputs: Sequence[Input], settings: Settings) -> Settings:
    """Expand the globs by the first table's header, less the id, which the results have already."""
    if not any(map(is_glob, settings.keep)) or not input_kind(inputs, settings).has_columns(settings):
        return settings
    if not isinstance(first := inputs[0], InMemory) and not os.path.isfile(first):
        if any("*" in name for name in settings.keep):
            raise UsageError(
                "A folder has no header and a pipe is read only once, so --keep takes no glob; name the columns."
            )
        return settings
    from mcdcli.inputs.tables.features import find_id_column
    from mcdcli.inputs.tables.opening import open_table

    with closing(
        open_table(first, settings, (settings.id_column or "id", *settings.keep, *settings.features))
    ) as table:
        id_at = find_id_column(table, settings)
        among = [at for at in range(len(table.columns.names)) if at != id_at]
        return replace(settings, keep=table.columns.expanded(settings.keep, among))
