"""What a model declares: each setting with its source, and whether a run would follow it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.inputs.kinds import IMAGES, TABLES
from mcdcli.inputs.source import Kind
from mcdcli.inspection.trial import picture_among
from mcdcli.models.files import is_exported
from mcdcli.models.metadata.architectures import statements_of
from mcdcli.models.metadata.mismatches import differing_in
from mcdcli.models.metadata.resolution import Resolved, resolve_metadata
from mcdcli.models.metadata.statement import Statement, spelled
from mcdcli.models.network import open_on_cpu
from mcdcli.sampling.loaded_model import input_specs
from mcdcli.settings import Settings
from mcdcli.settings.options import flag_of


def resolve_leniently(model: Path, settings: Settings) -> Resolved:
    """Apply the metadata, for the inputs that suit the model. What would stop a run is only a warning here."""

    def kind() -> Kind:
        if is_exported(model):
            return IMAGES  # a text model declares nothing of pictures
        network = open_on_cpu(model, settings)
        return (
            IMAGES if picture_among(network.description, input_specs(network, settings), settings) else TABLES
        )

    try:
        return resolve_metadata(model, settings, kind)
    except UsageError as error:
        if not (found := statements_of(model, settings)):
            raise
        return Resolved(
            settings,
            [replace(each, obstacle=str(error)) for each in found],
            warnings=[str(error)],
            is_refused=True,
        )


def declared_rows(resolved: Resolved) -> list[dict[str, Any]]:
    rows = []
    for statement in resolved.statements:
        differing = differing_in(statement, resolved.settings, resolved.facts)
        for name, value in statement.values.items():
            if value or name in differing:
                status = _status(name, statement, name in differing, resolved.settings)
                row = {"flag": flag_of(name), "value": value, "words": spelled(name, value)}
                rows.append(row | {"source": statement.source, "status": status})
    return rows


def _status(name: str, statement: Statement, differs: bool, settings: Settings) -> str:
    if differs and not statement.obstacle:
        return "differs"
    if settings.origin(name) == "model":
        return "applied"
    return "not applied" if statement.obstacle else "agrees"
