"""Hand a masked torch graph to ONNX Runtime, which is faster on a CPU and starts without torch."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Callable

import onnx
import torch
import torch.onnx

from mcdcli.models.calls import Batch, filled, identity_inputs, input_places, raise_if_out_of_memory, spread
from mcdcli.models.description import Description, Plan, Program
from mcdcli.models.onnx.cutting import cut_at_masks
from mcdcli.models.onnx.reading import normalised
from mcdcli.models.onnx.runtime import FEATURES, MASK, SCORES, STAGE
from mcdcli.models.probing import OTHER_LENGTHS, agree, at_length, trial_masks, trial_of
from mcdcli.models.torch import jit
from mcdcli.models.torch.engine import TorchProgram
from mcdcli.types import ANY_LENGTH, Tensors

_OPSET = 17
_TIMEOUT_SECONDS = 600
_DONE, _FAILED, _STOPPED = b"+", b"-", b"?"


class ExportStoppedError(RuntimeError):
    """The export was stopped by something other than the model."""


def would_fail_again(error: Exception) -> bool:
    """Return whether the model is to blame, and not memory, a disk, a missing package or a killed process."""
    try:
        raise_if_out_of_memory(error)
    except MemoryError:
        return False
    if isinstance(error, ExportStoppedError | OSError | ImportError):
        return False
    cause = error.__cause__
    return not isinstance(cause, Exception) or would_fail_again(cause)


def through_onnx(program: Program, plan: Plan, description: Description) -> Program:
    """Return the same program on ONNX Runtime. Raises if it does not export, or then gives other outputs."""
    assert isinstance(program, TorchProgram)
    x = trial_of(plan, description)
    # On some graphs torch's exporter crashes, and on others it prints pages from C++.
    isolated = _in_child if sys.platform == "linux" else _silently
    data = isolated(lambda: _exported(program.graph.copy(), plan, x))
    model = normalised(onnx.load_model_from_string(data))
    for output in model.graph.outputs:
        output.shape = None
    exported = cut_at_masks(model, plan, description, x)
    trials = [(plan, x), (plan, x[:1])]
    trials += [(at_length(plan, n), trial_of(plan, description, n)) for n in OTHER_LENGTHS if plan.any_length]
    for sized, items in trials:
        fast, slow = (Batch(each, sized, items).run(trial_masks(sized), 2) for each in (exported, program))
        if not agree(fast, slow, description, 2e-4):
            raise ValueError("the export gives other outputs")
    return exported


def _exported(graph: jit.Graph, plan: Plan, x: Tensors) -> bytes:
    size = plan.least if plan.most else max(plan.least, len(x))
    places = input_places(plan)
    masks = [spread(mask, place, size)[0] for mask, place in zip(identity_inputs(plan), places, strict=True)]
    batch = [] if plan.most else [0]
    free = {
        f"mcdcli_input{at}": [*batch, 1] if shape == ANY_LENGTH else batch
        for at, shape in enumerate(plan.shapes)
    }
    for at, place in enumerate(places):
        free[f"{MASK}{at}"] = place.free_axes if plan.any_length or batch else []
    _spell_out_unflatten(graph)
    stages = [f"{STAGE}{at}" for at in range(len(list(graph.outputs())) - 2)]
    graph.makeMultiOutputIntoTuple()
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            jit.as_function(graph),
            tuple(torch.tensor(each) for each in (*filled(x[:size], size).arrays, *masks)),
            file,
            input_names=list(free),
            output_names=[SCORES, FEATURES, *stages],
            dynamic_axes={name: axes for name, axes in free.items() if axes},
            opset_version=_OPSET,
            dynamo=False,
        )
    return file.getvalue()


def _spell_out_unflatten(graph: jit.Graph) -> None:
    """Replace `unflatten` by slices.

    The exporter loses a tensor's rank at the `unflatten(-1, (3, E))` of torch's attention, and then fails.
    """
    for node in jit.of_kind(graph, "aten::unflatten"):
        x, axis, sizes = node.inputs()
        listed = jit.constant(sizes) or [jit.constant(each) for each in sizes.node().inputs()]
        if jit.constant(axis) == -1 and len(listed) == 2 and listed[0] in (2, 3):
            parts = ", ".join(f"x.narrow(-1, {at} * width, width).unsqueeze(-2)" for at in range(listed[0]))
            source = f"def f(x: Tensor):\n    width = x.size(-1) // {listed[0]}\n    return torch.cat([{parts}], -2)\n"
            with graph.insert_point_guard(node):
                node.output().replaceAllUsesWith(*jit.inline(graph, source, [x]))
    jit.drop_dead_code(graph)


def _in_child(export: Callable[[], bytes]) -> bytes:
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.close(reading)
            _serve(export, writing)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            answer = pipe.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitpid(child, 0)[1]
    # A child that was killed while it wrote may end in any byte.
    if status or not answer:
        crashed = os.waitstatus_to_exitcode(status) == -signal.SIGSEGV
        raise (
            RuntimeError("the exporter crashed")
            if crashed
            else ExportStoppedError("the exporter was stopped")
        )
    if not answer.endswith(_DONE):
        raise (RuntimeError if answer.endswith(_FAILED) else ExportStoppedError)(answer[:-1].decode())
    return answer[:-1]


def _serve(export: Callable[[], bytes], writing: int) -> None:
    # The parent's files are closed, or a child that outlived a killed run would hold on to its lock.
    os.closerange(3, writing)
    os.closerange(writing + 1, 1 << 16)
    _discard_output()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_TIMEOUT_SECONDS)
    torch.set_num_threads(1)  # the parent's thread pool did not come along
    try:
        answer = export() + _DONE
    except Exception as error:
        answer = (str(error) or type(error).__name__).encode(errors="replace")
        answer += _FAILED if would_fail_again(error) else _STOPPED
    with open(writing, "wb") as pipe:
        pipe.write(answer)


def _silently(export: Callable[[], bytes]) -> bytes:
    sys.stdout.flush()
    saved = [os.dup(stream) for stream in (1, 2)]
    try:
        _discard_output()
        return export()
    finally:
        for stream, copy in zip((1, 2), saved, strict=True):
            os.dup2(copy, stream)
            os.close(copy)


def _discard_output() -> None:
    with open(os.devnull, "wb") as nowhere:
        for stream in (1, 2):
            os.dup2(nowhere.fileno(), stream)
