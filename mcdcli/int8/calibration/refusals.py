"""Refuse --int8 where it would do nothing, or could not keep the promise."""

import os
from collections.abc import Sequence

from mcdcli.errors import UsageError
from mcdcli.inputs.source import Input
from mcdcli.models.gpu.choosing import needs_gpu
from mcdcli.sampling.member import Member
from mcdcli.sampling.sampler import Sampler
from mcdcli.sampling.stopping import rounds
from mcdcli.settings import Settings

_LEAST_SHARE = 0.25  # of a member's multiplications


def refuse_run(inputs: Sequence[Input], settings: Settings) -> None:
    for given in inputs:
        if isinstance(given, str) and (given == "-" or _is_stream(os.path.expanduser(given))):
            raise UsageError(
                "--int8 reads the inputs again after quantising, which a pipe forbids; give a file."
            )
    if settings.engine == "torch":
        raise UsageError("--int8 runs on ONNX Runtime; remove it, or --engine torch.")
    if settings.device not in ("auto", "cpu"):
        raise UsageError(
            f"--int8 is for the CPU, and this run is on {settings.device}; remove it, or give --device cpu."
        )
    if needs_gpu(settings):
        raise UsageError(
            "--int8 is for the CPU, and --precision float16 and --compile for a GPU; remove one."
        )


def members_worth_it(sampler: Sampler, by_verdicts: bool = False) -> list[int]:
    """Return the numbers of the members that int8 would speed up. The others stay as they are.

    `by_verdicts` says that there are labels, but no masks.
    """
    if by_verdicts and sampler.task.per_pixel:
        raise UsageError(
            "A reviewer's verdicts are on outlines that --int8 would change; remove it, or give masks as --labels."
        )
    faults = [_fault(member, sampler.settings) for member in sampler.members]
    if all(faults):
        raise UsageError(f"--int8 would do nothing for {sampler.members[0].network.path}: {faults[0]}.")
    return [at for at, fault in enumerate(faults) if not fault]


def _fault(member: Member, settings: Settings) -> str | None:
    network, plan = member.network, member.plan
    if network.description.quantised:
        return "it is quantised already. Remove --int8, or give the float32 model"
    if member.program.engine != "onnxruntime":
        return f"it runs on torch, as it does not export to ONNX ({network.fallback}). Remove --int8"
    passes = rounds(settings)[0] if plan.sites else 1
    share = plan.work_once / max(plan.work_once + passes * plan.work_per_pass, 1)
    if share < _LEAST_SHARE:
        remedy = ", or keep less of its dropout with --only-dropout last" if len(plan.sites) > 1 else ""
        return (
            f"its trunk, the layers before the first dropout, does only {share:.0%} of the work of {passes:,} "
            f"passes. Remove --int8{remedy}"
        )
    return None


def _is_stream(path: str) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
