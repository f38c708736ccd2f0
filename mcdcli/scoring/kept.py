"""The input columns that a run copies to its results."""

from collections.abc import Sequence
from dataclasses import replace

from mcdcli.errors import UsageError
from mcdcli.inputs.kinds import input_kind
from mcdcli.inputs.source import Input
from mcdcli.inputs.tables.kept import with_kept_named
from mcdcli.settings import Settings
from mcdcli.settings.declarations import FOLDERS


def with_kept_columns(inputs: Sequence[Input], settings: Settings) -> Settings:
    """Spell out the globs of --keep, and add the column of the policy's groups, which an audit needs."""
    settings = with_kept_named(inputs, settings)
    policy = settings.policy
    if policy is None or policy.group in (None, FOLDERS, *settings.keep):
        return settings
    if input_kind(inputs, settings).has_columns(settings):
        return replace(settings, keep=(*settings.keep, str(policy.group)))
    if policy.needs_group:
        raise UsageError(
            f"The policy's promise is for each {policy.group}, and these inputs do not say which they are of. List "
            "the pictures in a table with that column, and give --image-column; or calibrate with --group folders."
        )
    return settings
