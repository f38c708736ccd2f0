"""Members must fit together, and their passes must be able to differ."""

import math
from collections.abc import Sequence

import numpy as np

from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.models.description import Site
from mcdcli.models.naming import class_names
from mcdcli.records import type_name
from mcdcli.sampling.member import Member
from mcdcli.settings import Settings


def check_members(members: Sequence[Member], settings: Settings) -> None:
    first = members[0]
    for member in members[1:]:
        for what, describe in (("inputs", _inputs), ("outputs", _outputs)):
            if describe(member) != describe(first):
                raise UsageError(
                    f"The members of an ensemble must have the same {what}, but {first.network.path} has "
                    f"{describe(first)} and {member.network.path} has {describe(member)}."
                )
    width = first.meaning.shape[-1]
    named = {class_names(each.network.description.namings, width, max(width, 2)) for each in members} - {()}
    if len(named) > 1:
        raise UsageError(f"The members of an ensemble name their classes differently: {sorted(named)}.")
    if any(each.differ for member in members for each in member.masks) or _networks_differ(members, settings):
        return
    if any(member.plan.sites for member in members):
        raise McdcliError(
            f"All {settings.passes} dropout masks came out alike, so the passes could not differ; "
            "raise -T or the rate (--dropout)."
        )
    raise McdcliError(
        "The members of the ensemble are one network without dropout, so every pass would agree and look "
        "certain; train them apart, or add --dropout."
    )


def warn_of_rare_drops(sites: Sequence[Site], passes: int) -> None:
    rarest = min(sites, key=lambda site: site.rate, default=None)
    if rarest is not None and round(rarest.rate * passes, 6) < 1:
        warn(
            f"At rate {rarest.rate:g} some units of {rarest.name} are never dropped in "
            f"{passes} passes; -T {math.ceil(round(1 / rarest.rate, 6))} would suffice."
        )


def _networks_differ(members: Sequence[Member], settings: Settings) -> bool:
    first, *others = (member.meaning.read(member.trial(3).plain(), settings) for member in members)
    if len({member.network.hash for member in members}) > 1 and np.ptp(first, axis=1).max() == 0:
        return True  # trial items that all score alike, as in a tree's outermost leaf, show nothing
    return not all(np.allclose(each, first, rtol=1e-4, atol=1e-12, equal_nan=True) for each in others)


def _inputs(member: Member) -> str:
    dtypes = (spec.dtype for spec in member.network.description.inputs)
    return (
        " and ".join("floating-point" if each.startswith("float") else type_name(each) for each in dtypes)
        + " input"
    )


def _outputs(member: Member) -> str:
    readout = member.meaning.readout
    return f"{'x'.join(map(str, member.meaning.shape))} per item ({readout.name})"
