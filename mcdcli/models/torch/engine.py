"""Run a masked graph on TorchScript, for whatever does not export to ONNX."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch

from mcdcli.models.calls import Batch, ModelFailedError
from mcdcli.models.description import Plan
from mcdcli.models.torch import jit
from mcdcli.models.torch.devices import limited_threads, replace_constants, tune_allocator, without_tf32
from mcdcli.models.torch.jit import Graph
from mcdcli.types import Array, Tensors

_one_call_at_a_time = threading.RLock()  # torch spreads each call over all the cores by itself


@contextmanager
def inference(device: str) -> Iterator[None]:
    exact = without_tf32() if device.startswith("cuda") else nullcontext()
    # A caller's autocast would change the figures.
    own_types = torch.autocast("cuda" if device.startswith("cuda") else "cpu", enabled=False)
    # The profiling executor would recompile for each new batch size.
    with _one_call_at_a_time, torch.no_grad(), torch.jit.optimized_execution(False), exact, own_types:
        yield


class TorchProgram:
    """See `Program`. `graph` takes the items and then the masks, and returns scores, features and stages."""

    engine = "torch"

    def __init__(
        self, graph: Graph, device: str, threads: int, plan: Plan, x: Tensors, owner: object
    ) -> None:
        self.graph, self._device, self._threads = graph, device, threads
        self._plan, self._trial = plan, x
        self._build(channels_last=False)
        self._owner = owner  # see FlatModel

    def tune(self) -> None:
        """Get ready to score many items."""
        tune_allocator(self._device)
        if 3 in map(len, self._trial.shapes):
            with suppress(RuntimeError, ModelFailedError):  # `view` refuses some channels-last tensors
                self._build(channels_last=True)
                for count in (1, len(self._trial)):
                    Batch(self, self._plan, self._trial[:count]).plain()
                return
            self._build(channels_last=False)

    def trunk(self, x: Tensors) -> Any:
        with inference(self._device), limited_threads(self._threads):
            # Always a copy: the model may write to its input.
            return self._trunk(*(self._arranged(self._moved(each.copy())) for each in x.arrays))

    def head(self, state: Any, masks: Sequence[Array], items: int, passes: int) -> Array:
        with inference(self._device), limited_threads(self._threads):
            moved = list(map(self._moved, masks))
            outputs = [
                self._pass(state, [mask[at] for mask in moved])[0].reshape(items, -1) for at in range(passes)
            ]
            result: Array = torch.stack(outputs).cpu().numpy()
            return result

    def features(self, state: Any, ones: Sequence[Array], items: int) -> Array:
        with inference(self._device), limited_threads(self._threads):
            found = self._pass(state, [self._moved(mask[0, ...]) for mask in ones])[1]
            result: Array = (found.dequantize() if found.is_quantized else found).cpu().numpy()
            return result

    def stages(self, state: Any, ones: Sequence[Array]) -> list[Array]:
        with inference(self._device), limited_threads(self._threads):
            found = self._pass(state, [self._moved(mask[0, ...]) for mask in ones])[2:]
            return [each.cpu().numpy() for each in found]

    def _pass(self, state: Any, masks: list[Any]) -> Any:
        state = [_copied(each) if at in self._written else each for at, each in enumerate(state)]
        return self._head(*map(self._arranged, masks), *state)

    def _moved(self, array: Array) -> Any:
        return torch.from_numpy(array).to(self._device)

    def _arranged(self, tensor: Any) -> Any:
        return _channels_last(tensor) if self._channels_last else tensor

    def _build(self, channels_last: bool) -> None:
        self._channels_last = channels_last
        graph = self.graph.copy()
        jit.fold_batch_norm(graph)
        if channels_last:
            replace_constants(graph, _channels_last)
        sources = len(self._trial.shapes)
        trunk, head = _cut(graph, sources)
        self._written = _written_inputs(head, len(list(graph.inputs())) - sources)
        self._trunk, self._head = jit.as_function(trunk), jit.as_function(head)


def _channels_last(tensor: Any) -> Any:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def _copied(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_copied, value))
    if isinstance(value, dict):
        return {key: _copied(each) for key, each in value.items()}
    return value.clone() if torch.is_tensor(value) else value


def _cut(graph: Graph, sources: int) -> tuple[Graph, Graph]:
    """Cut before the first node that reads a mask. Keeping the nodes' order keeps in-place edits right.

    The trunk returns a tuple; the head takes the masks and then that tuple's parts.
    """
    top = list(graph.nodes())
    readers = [
        (*jit.enclosing(use.user), use.user)[0]
        for mask in list(graph.inputs())[sources:]
        for use in mask.uses()
    ]
    cut = next((at for at, node in enumerate(top) if any(node == reader for reader in readers)), len(top))
    boundary = top[cut] if cut < len(top) else graph.return_node()

    def early_values(whole: Graph) -> list[Any]:
        early = [node for node in list(whole.nodes())[:cut] if node.kind() != "prim::Constant"]
        return [*list(whole.inputs())[:sources], *(value for node in early for value in node.outputs())]

    def read_later(value: Any) -> bool:
        users = [(*jit.enclosing(use.user), use.user)[0] for use in value.uses()]
        return any(user == boundary or user.isAfter(boundary) for user in users)

    crossing = [at for at, value in enumerate(early_values(graph)) if read_later(value)]
    trunk, head = graph.copy(), graph.copy()

    early = early_values(trunk)
    late = list(trunk.nodes())[cut:]
    parts = [early[at] for at in crossing]
    jit.set_outputs(trunk, [jit.tuple_of(trunk, parts)])
    for node in reversed(late):
        node.destroy()
    while len(list(trunk.inputs())) > sources:
        trunk.eraseInput(sources)

    early = early_values(head)
    for at in crossing:
        early[at].replaceAllUsesWith(head.addInput().setType(early[at].type()))
    for node in reversed(list(head.nodes())[:cut]):
        if node.kind() != "prim::Constant":
            node.destroy()
    for _ in range(sources):
        head.eraseInput(0)
    head.makeMultiOutputIntoTuple()
    return trunk, head


def _written_inputs(head: Graph, masks: int) -> set[int]:
    """Return the parts of the trunk's output that a pass might edit in place, and so must get a copy of."""
    inputs, written = list(head.inputs())[masks:], set()
    waiting = [node.inputsAt(0) for node in jit.nodes(head) if jit.mutates(node)]
    while waiting:
        value = waiting.pop()
        if value.unique() not in written and not jit.is_fresh(value):
            written.add(value.unique())
            owner = (
                value.node()
                if value.node().kind() != "prim::Param"
                else value.node().owningBlock().owningNode()
            )
            if owner is not None:
                waiting += [*owner.inputs(), *(each for block in owner.blocks() for each in block.outputs())]
    return {at for at, value in enumerate(inputs) if value.unique() in written}
