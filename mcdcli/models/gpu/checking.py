"""The check at load: a program on a device must give the outputs of the one on the CPU."""

from contextlib import suppress

import numpy as np
import torch

from mcdcli.models.calls import Batch
from mcdcli.models.description import Description, Plan, Program
from mcdcli.models.gpu import transfers
from mcdcli.models.gpu.arrays import to_host
from mcdcli.models.gpu.faults import DeviceError
from mcdcli.models.gpu.masks import GpuProgram
from mcdcli.models.probing import OTHER_LENGTHS, TRIAL_LENGTH, agree, at_length, trial_masks, trial_of
from mcdcli.models.torch.engine import inference
from mcdcli.types import Array

# Relative to an item's largest output. The trial items are noise, on which rounding grows more than on real ones.
TOLERANCES = {"float32": 1e-3, "float16": 0.1}


def check_program(
    program: GpuProgram, on_cpu: Program, plan: Plan, description: Description, full: int, precision: str
) -> None:
    """Compare passes, features and stages. A device picks its kernels by size, so a `full` batch is tried too."""
    tolerance = TOLERANCES[precision]
    remedy = "" if precision == "float32" else f"Remove --precision {precision}"
    fault = DeviceError(program.device, f"in {precision} it gives other outputs there", remedy)
    for length in (OTHER_LENGTHS[-1], TRIAL_LENGTH) if plan.any_length else (TRIAL_LENGTH,):
        sized = at_length(plan, length) if plan.any_length else plan
        x, masks = trial_of(plan, description, length), trial_masks(sized)
        passes, ours, theirs = 2 if masks else 1, Batch(program, sized, x), Batch(on_cpu, sized, x)
        expected, uploaded = theirs.run(masks, passes), list(map(program.upload, masks))
        inner = zip(*([each.features(), *each.stages()] for each in (ours, theirs)), strict=True)
        if not agree(ours.run(uploaded, passes), expected, description, tolerance):
            raise fault
        if not all(_near(found, wanted, tolerance) for found, wanted in inner):
            raise fault
    for count in {1, 1 if plan.most else full}:
        with suppress(MemoryError):  # the run will halve its batches
            rows = np.arange(count) % len(x)
            found = Batch(program, sized, x[rows]).run(uploaded, passes)
            if not agree(found, expected[:, rows], description, tolerance):
                raise fault


def _near(found: Array, wanted: Array, tolerance: float) -> bool:
    numbers = np.isfinite(wanted)
    slack = tolerance * np.abs(wanted[numbers]).max(initial=0.1)
    return found.shape == wanted.shape and np.allclose(found[numbers], wanted[numbers], 0, slack)


def check_float32(device: str) -> None:
    """Refuse a device that rounds float32 to TF32 although that is switched off, as a variable can make it."""
    fine = np.float32(1 + 2**-12)  # TF32 has ten bits for the fraction
    values = transfers.upload(np.full((8, 64, 16, 16), fine), device)
    identity = transfers.upload(np.eye(64, dtype=np.float32), device)
    with inference(device):
        products = values.reshape(-1, 64) @ identity, torch.conv2d(values, identity[..., None, None])
    if any(np.abs(each - fine).max() > 2**-14 for each in to_host(*products)):
        remedy = "Unset NVIDIA_TF32_OVERRIDE and TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"
        raise DeviceError(device, "it rounds float32 to TF32", remedy)
