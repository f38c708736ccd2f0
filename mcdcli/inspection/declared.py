"""What a model declares: each setting with its source, and whether a run would follow it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.inputs.kinds import IMAGES, TABLES
from mcdcli.inputs.source import Kind
from mcdcli.inspection.trial import picture_among
from mcdcli.models.declared.applying import Weighed, weigh
from mcdcli.models.declared.doubts import differing_in
from mcdcli.models.declared.finding import statements_of
from mcdcli.models.declared.statement import spelled
from mcdcli.models.network import Network
from mcdcli.sampling.specs import input_specs
from mcdcli.settings import Settings
from mcdcli.settings.options import flag_of


def weighed_for(model: Path, settings: Settings) -> Weighed:
    """For the inputs that suit the model. What would stop a run is only a warning here."""

    def kind() -> Kind:
        if model.is_dir():
            return IMAGES  # a text model declares nothing of pictures
        network = Network(model, replace(settings, device="cpu"), threads=1)
        return (
            IMAGES if picture_among(network.description, input_specs(network, settings), settings) else TABLES
        )

    try:
        return weigh(model, settings, kind)
    except UsageError as error:
        if settings.declared or not (found := statements_of(model)):
            raise
        return Weighed(
            settings, [replace(each, obstacle=str(error)) for each in found], warnings=[str(error)]
        )


def declared_rows(weighed: Weighed) -> list[dict[str, Any]]:
    rows, settings = [], weighed.settings
    for statement in weighed.statements:
        differing = differing_in(statement, settings, weighed.facts)
        for name, value in statement.values.items():
            status = (
                "applied"
                if settings.origin(name) == "model"
                else "not applied"
                if statement.obstacle
                else "agrees"
            )
            status = "differs" if name in differing and not statement.obstacle else status
            row = {"flag": flag_of(name), "value": value, "words": spelled(name, value)}
            rows += (
                [row | {"source": statement.source, "status": status}] if value or name in differing else []
            )
    return rows


def for_declarations(model: Path, weighed: Weighed, lacks_scaling: bool) -> dict[str, str]:
    """A command that would only compare them needs the flag."""
    settings = weighed.settings
    if settings.declared or settings.policy or any(each.obstacle for each in weighed.statements):
        return {}
    if weighed.applied:
        needed = lacks_scaling and not model.is_dir() and any(settings.layers["model"].values())
    else:
        needed = any(
            settings.origin(name) == "default"
            for each in weighed.statements
            for name in differing_in(each, settings, weighed.facts)
        )
    return (
        {"--declared use": "--declared use applies what the model declares, where no flag says otherwise."}
        if needed
        else {}
    )
