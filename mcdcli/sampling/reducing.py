"""Whether the passes are turned into statistics on the device that ran them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcdcli.models.gpu.arrays import AnyArray
from mcdcli.models.gpu.masks import GpuProgram
from mcdcli.sampling.decoder import temper
from mcdcli.sampling.figures import figures_of
from mcdcli.sampling.member import Member
from mcdcli.settings import Settings
from mcdcli.types import Array


def reduces_on_device(members: Sequence[Member], settings: Settings) -> bool:
    """Tell whether all members share a device that gives NumPy's figures. MPS does not, as it lacks float64."""
    programs = [member.program for member in members if isinstance(member.program, GpuProgram)]
    if len(programs) < len(members) or len({program.device for program in programs}) > 1:
        return False
    decoder, plain = members[0].decoder, replace(settings, areas=False, maps=None)
    raw = np.random.default_rng(0).uniform(0.05, 0.95, (4, 2, math.prod(decoder.shape))).astype(np.float32)
    raw = np.log(raw) if decoder.kind == "log-probabilities" else raw

    def figures(outputs: AnyArray) -> list[Array]:
        passes = temper(decoder.decode(outputs, plain), decoder.task, 1.5)
        passes = passes[:, :, :1, :1] if decoder.task.per_pixel else passes
        found = figures_of([passes[:3], passes[3:]], decoder.task, plain)
        return [*found.values.values(), found.class_mean, found.class_std]

    try:
        pairs = zip(figures(programs[0].upload(raw)), figures(raw), strict=True)
    except Exception:  # each device has errors of its own, and NumPy can do the work
        return False
    return all(np.allclose(ours, theirs, 1e-5, 1e-5, equal_nan=True) for ours, theirs in pairs)
