"""What the library of --arch declares of its pictures."""

from pathlib import Path

from mcdcli.models.files import identify
from mcdcli.models.hub.export import config_of
from mcdcli.models.metadata import configs, sources
from mcdcli.models.metadata.statement import PICTURES, Statement, stated
from mcdcli.settings import Settings


def statements_of(model: Path, settings: Settings) -> list[Statement]:
    """Return all that is declared of a model, the most reliable source first."""
    found = sources.statements_of(model)
    if settings.arch and identify(model) == "weights":
        pictures = configs.timms_pictures(config_of(model, settings))
        found.append(stated(f"--arch {settings.arch}", PICTURES, pictures))
    return found
