"""From a checked program to one that keeps its tensors on a GPU, and is checked against it."""

from mcdcli.models.calls import Batch
from mcdcli.models.description import Description, Plan, Program
from mcdcli.models.gpu.faults import DeviceError
from mcdcli.models.gpu.masks import GpuProgram
from mcdcli.models.probing import agree, trial_masks, trial_of


def moved(program: Program, plan: Plan, description: Description, device: str) -> Program:
    """`program` is ONNX Runtime's on the CPU, or torch's on the device."""
    fast: GpuProgram
    x, masks = trial_of(plan, description), trial_masks(plan)
    expected = Batch(program, plan, x).run(masks, 2 if masks else 1)
    if program.engine == "torch":
        from mcdcli.models.gpu.torch_program import TorchGpuProgram

        fast = TorchGpuProgram(program, description)
    else:
        from mcdcli.models.gpu.ort_program import OrtGpuProgram

        fast = OrtGpuProgram(program, plan, device)
    found = Batch(fast, plan, x).run(list(map(fast.upload, masks)), len(expected))
    if not agree(found, expected, description, 0.25 if description.quantised else 1e-3):
        raise DeviceError(device, "it gives other outputs there")
    return fast
