"""What the library of --arch declares."""

from pathlib import Path

from mcdcli.models.files import identify
from mcdcli.models.hub.export import config_of
from mcdcli.models.metadata import configs, sources
from mcdcli.models.metadata.statement import OUTPUTS, PICTURES, Statement, stated
from mcdcli.settings import Settings


def statements_of(model: Path, settings: Settings) -> list[Statement]:
    """Return all that is declared of a model, the most reliable source first."""
    found = sources.statements_of(model)
    if settings.arch and identify(model) == "weights":
        config, source = config_of(model, settings), f"--arch {settings.arch}"
        found += [
            stated(source, PICTURES, configs.timms_pictures(config)),
            stated(source, OUTPUTS, configs.outputs(config)),
        ]
    return found
