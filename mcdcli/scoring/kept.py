"""The input columns that a run copies to its results."""

from collections.abc import Sequence
from dataclasses import replace

from mcdcli.inputs.kinds import input_kind
from mcdcli.inputs.source import Input
from mcdcli.inputs.tables.kept import with_kept_named
from mcdcli.settings import Settings
from mcdcli.settings.declarations import FOLDERS


def with_kept_columns(inputs: Sequence[Input], settings: Settings) -> Settings:
    """Spell out the globs of --keep, and add the column of the policy's groups, which an audit needs."""
    settings = with_kept_named(inputs, settings)
    if (group := group_column(inputs, settings)) and group not in settings.keep:
        return replace(settings, keep=(*settings.keep, group))
    return settings


def group_column(inputs: Sequence[Input], settings: Settings) -> str | None:
    """Name the column that these inputs must have, for a policy whose promise is about each group."""
    group = settings.policy.group if settings.policy else None
    return (
        group if group not in (None, FOLDERS) and input_kind(inputs, settings).has_columns(settings) else None
    )
