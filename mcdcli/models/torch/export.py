"""Hand a masked torch graph to ONNX Runtime, which is faster on a CPU and starts without torch."""

import io
import warnings

import onnx
import torch
import torch.onnx

from mcdcli.models.calls import Batch, filled, identity_inputs, input_layouts, spread
from mcdcli.models.description import Description, Plan, Program
from mcdcli.models.onnx.cutting import cut_at_masks
from mcdcli.models.onnx.reading import tidied
from mcdcli.models.onnx.runtime import FEATURES, MASK, SCORES
from mcdcli.models.survey import agree, trial_items, trial_masks
from mcdcli.models.torch import jit
from mcdcli.models.torch.engine import TorchProgram
from mcdcli.models.torch.isolation import isolated
from mcdcli.records import Array, Shape

_OPSET = 17


def through_onnx(program: Program, plan: Plan, description: Description, item_shape: Shape) -> Program:
    """The same program on ONNX Runtime. Raises if it does not export, or then gives other outputs."""
    assert isinstance(program, TorchProgram)
    x = trial_items(item_shape, description.spec.dtype)
    data = isolated(lambda: _exported(program.graph.copy(), plan, x))
    model = tidied(onnx.load_model_from_string(data))
    for output in model.graph.outputs:
        output.shape = None
    exported = cut_at_masks(model, plan, description, x, "cpu")
    masks = trial_masks(plan)
    for items in (x, x[:1]):
        fast, slow = (Batch(each, plan, items).run(masks, 2) for each in (exported, program))
        if not agree(fast, slow, description, 2e-4):
            raise ValueError("the export gives other outputs")
    return exported


def _exported(graph: jit.Graph, plan: Plan, x: Array) -> bytes:
    size = plan.least if plan.most else max(plan.least, len(x))
    layouts = input_layouts(plan)
    masks = [
        spread(mask, layout, size)[0] for mask, layout in zip(identity_inputs(plan), layouts, strict=True)
    ]
    names = ["mcdcli_input", *(f"{MASK}{at}" for at in range(len(masks)))]
    free = {names[0]: [0]} | {
        name: [each.axis]
        for name, each in zip(names[1:], layouts, strict=True)
        if each.axis is not None and each.shape[each.axis] > 1
    }
    _spell_out_unflatten(graph)
    graph.makeMultiOutputIntoTuple()
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            jit.as_function(graph),
            tuple(torch.tensor(each) for each in (filled(x[:size], size), *masks)),
            file,
            input_names=names,
            output_names=[SCORES, FEATURES],
            dynamic_axes=None if plan.most else free,
            opset_version=_OPSET,
            dynamo=False,
        )
    return file.getvalue()


def _spell_out_unflatten(graph: jit.Graph) -> None:
    """The exporter loses a tensor's rank at the `unflatten(-1, (3, E))` of torch's attention, and then fails."""
    for node in [node for node in jit.nodes(graph) if node.kind() == "aten::unflatten"]:
        x, axis, sizes = node.inputs()
        listed = jit.constant(sizes) or [jit.constant(each) for each in sizes.node().inputs()]
        if jit.constant(axis) == -1 and len(listed) == 2 and listed[0] in (2, 3):
            parts = ", ".join(f"x.narrow(-1, {at} * width, width).unsqueeze(-2)" for at in range(listed[0]))
            source = f"def f(x: Tensor):\n    width = x.size(-1) // {listed[0]}\n    return torch.cat([{parts}], -2)\n"
            with graph.insert_point_guard(node):
                node.output().replaceAllUsesWith(*jit.inline(graph, source, [x]))
    jit.drop_dead_code(graph)
