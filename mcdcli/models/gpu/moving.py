"""From a checked program on the CPU to one that keeps its tensors on a device, and is checked against it."""

from mcdcli.errors import UsageError
from mcdcli.models.description import Description, Plan, Program
from mcdcli.models.gpu.checking import check_float32, check_program
from mcdcli.models.gpu.masks import GpuProgram
from mcdcli.models.gpu.overflow import HalfProgram
from mcdcli.models.gpu.program import GraphProgram
from mcdcli.models.gpu.script_program import ScriptProgram
from mcdcli.models.gpu.sizes import gpu_sized_batch
from mcdcli.models.onnx.runtime import OrtProgram
from mcdcli.settings import Settings
from mcdcli.tasks.regression import Regression, implies_regression


def as_graph_program(
    on_cpu: OrtProgram, plan: Plan, description: Description, device: str, settings: Settings, threads: int
) -> GpuProgram:
    """Put an ONNX trunk and head on torch, in the precision that the settings ask for."""
    if settings.compile and plan.any_length:
        raise UsageError(
            "--compile would fuse a graph for each length of text; remove it; or, if the model takes an attention "
            "mask, pad the texts with --shape N."
        )
    program: GraphProgram | HalfProgram
    program = single = GraphProgram(on_cpu.files, plan, device, threads)
    _check(program, on_cpu, plan, description, settings, "float32")
    if settings.precision == "float16":
        program = HalfProgram(single, settings.task == Regression.name or implies_regression(settings))
        _check(program, on_cpu, plan, description, settings, "float16")
    if settings.compile:
        program.compile(
            plan.least if plan.most else settings.batch_size or gpu_sized_batch(plan, program.memory)
        )
    return program


def as_script_program(
    on_device: Program, on_cpu: Program, plan: Plan, description: Description, settings: Settings
) -> GpuProgram:
    """Make a TorchScript program, which has been opened on its device, keep its tensors there."""
    program = ScriptProgram(on_device, description)
    _check(program, on_cpu, plan, description, settings, "float32")
    return program


def _check(
    program: GpuProgram,
    on_cpu: Program,
    plan: Plan,
    description: Description,
    settings: Settings,
    precision: str,
) -> None:
    if precision == "float32":
        check_float32(program.device)
    full = gpu_sized_batch(plan, program.memory)
    check_program(program, on_cpu, plan, description, min(settings.batch_size or full, full), precision)
