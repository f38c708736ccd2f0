"""The sites behind old figures: results before format 3 left a folder's or a script's stochastic depth off."""

import zipfile
from dataclasses import replace
from pathlib import Path

from mcdcli.errors import UsageError
from mcdcli.models.files import identify
from mcdcli.models.graph.marks import chosen_names
from mcdcli.settings import Settings


def released_sites(model: Path, settings: Settings) -> tuple[str, ...]:
    """Return the --only-dropout that keeps the old masks, or nothing if the settings keep them as they are."""
    members = (model, *settings.ensemble)
    if not any(map(_may_have_revived_sites, members)):
        return ()
    from mcdcli.models.network import open_on_cpu

    with_all_sites = replace(settings, only_dropout=())
    found = [sites for member in members if (sites := open_on_cpu(member, with_all_sites).description.sites)]
    before = [chosen_names([site.name for site in sites if not site.revived], settings) for sites in found]
    if before == [chosen_names([site.name for site in sites], settings) for sites in found]:
        return ()
    # One --only-dropout serves all the members of an ensemble.
    if not before[0] or any(each != before[0] for each in before):
        raise UsageError(
            f"The stored figures were made with the stochastic depth of {model} or its ensemble switched off, and "
            "cannot be repeated. Run `mcdcli calibrate` again for a policy, or add --rescore for an incremental "
            "output."
        )
    return tuple(before[0])


def _may_have_revived_sites(model: Path) -> bool:
    """Return whether a model may have stochastic depth that old runs left off.

    Only a folder does, or a script that draws random numbers and asks whether it is training.
    """
    if (format := identify(model)) != "torchscript":
        return format == "folder"
    with zipfile.ZipFile(model) as archive:
        code = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".py"))
    return b".training" in code and (b"torch.rand" in code or b"torch.bernoulli" in code)
