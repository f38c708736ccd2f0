"""Copy a live torch module, run the copy as Python does, and switch on its dropout."""

import copy
import inspect
import itertools
import re
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from mcdcli.errors import McdcliError
from mcdcli.models.calls import Batch, called, last_line, one_by_one
from mcdcli.models.description import Description, Plan, Program
from mcdcli.models.probing import agree, tolerance_of, trial_of
from mcdcli.models.torch.jit import leaves
from mcdcli.types import Array, Tensors

_WRAPPERS = {"DataParallel": "module", "DistributedDataParallel": "module", "OptimizedModule": "_orig_mod"}
_IS_A_MASK = re.compile("Dropout|DropPath|StochasticDepth")
_MAY_DROP = re.compile(r"drop|attention|attn|stochastic|bernoulli|\brand(_like)?\b", re.IGNORECASE)


def copy_of(module: Any) -> Any:
    """Return a float32 copy on the CPU, in eval mode."""
    while type(module).__name__ in _WRAPPERS:
        module = getattr(module, _WRAPPERS[type(module).__name__])
    try:
        with _Detaching():
            module = copy.deepcopy(module).cpu().float()
    except Exception as error:  # a module may hold anything
        raise McdcliError(
            f"The module cannot be copied ({last_line(error)}); export it to a file."
        ) from error
    module.eval()  # a train() of the user's own may return nothing
    return module


class _Detaching(TorchFunctionMode):  # type: ignore[misc]
    """Copies computed tensors too, such as a pruned layer's weights or a stored output."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **kwargs or {})


class Dropout(TorchFunctionMode):  # type: ignore[misc]
    """Switches the calls of dropout on or off, whatever their module's mode."""

    def __init__(self, on: bool) -> None:
        super().__init__()
        self._on = on

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if "dropout" in name and not self._on:
            return args[0]
        if "dropout" in name and "training" in kwargs:
            kwargs = kwargs | {"training": True}
        if name == "scaled_dot_product_attention" and not self._on:
            args, kwargs = (*args[:4], 0.0, *args[5:]) if args[4:] else args, dict(kwargs)
            kwargs.pop("dropout_p", None)
        if name == "multi_head_attention_forward" and not self._on:
            kwargs = kwargs | {"training": False}
        return function(*args, **kwargs)


class Sparing(TorchFunctionMode):  # type: ignore[misc]
    """Stops a copy that reaches back to its original, whose BatchNorm would then learn from the trial."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self._own = set(map(id, (*original.parameters(), *original.buffers())))

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._own.intersection(map(id, leaves((args, kwargs)))):
            raise McdcliError(
                "A hook or a replaced forward calls the module's layers through a variable, so a copy would run "
                "yours. Put that code in the forward of a module that wraps this one."
            )
        return function(*args, **kwargs or {})


def plain_outputs(module: Any, *inputs: Any) -> list[Array] | None:
    """Return each tensor that a module gives with its dropout off, or None if it still draws random numbers."""
    with torch.random.fork_rng(devices=[]), torch.no_grad(), Dropout(on=False):
        before = torch.get_rng_state()
        found = module(*map(torch.tensor, inputs))
        if not torch.equal(before, torch.get_rng_state()):
            return None
    return [each.detach().numpy() for each in leaves(found) if torch.is_tensor(each)]


def check_against(module: Any, plan: Plan, program: Program, description: Description) -> None:
    """Refuse a program that does not give the module's own outputs on the trial items.

    torch compiles a class once, from its source file, so a script need not do what Python does.
    """
    # A script is what runs; and a revived branch gives the mean of training, which eval mode need not.
    if isinstance(module, torch.jit.ScriptModule) or any(each.revived for each in description.sites):
        return
    for items in one_by_one(trial_of(plan, description), max(plan.least, 1 if plan.most else 2)):
        found = Batch(program, plan, items).plain()[0]
        if (outputs := _outputs_for(module, items)) is None:
            return
        rows = [each.reshape(len(items), -1) for each in outputs if each.size % len(items) == 0]
        choices = (np.hstack(each) for each in itertools.permutations(rows, len(description.chosen)))
        if not any(agree(found, each, description, tolerance_of(description)) for each in choices):
            raise McdcliError(
                "The module's compiled copy gives other outputs than the module. If its code has changed since "
                "it was imported, restart Python; otherwise export it yourself."
            )


def _outputs_for(module: Any, items: Tensors) -> list[Array] | None:
    """Run a module on the inputs that its scores need. It may demand others, and then there is no answer."""
    try:
        inspect.signature(module.forward).bind(*items.arrays)
    except TypeError:
        return None
    outputs: list[Array] | None = called(plain_outputs, module, *items.arrays)
    return outputs


def switch_on_dropout(module: Any, example: Array) -> None:
    """Put in training mode each class of layer in which, by trial, that mode only drops."""
    wanted = plain_outputs(module, example)
    kinds = set(map(type, module.modules()))
    _train(module, {kind for kind in kinds if _only_drops(module, kind, example, wanted)})


def _only_drops(module: Any, kind: Any, example: Array, wanted: list[Array] | None) -> bool:
    is_a_mask = bool(_IS_A_MASK.search(kind.__name__))
    if kind.__module__.startswith("torch."):
        return is_a_mask or issubclass(kind, nn.RNNBase | nn.MultiheadAttention)
    names = getattr(getattr(kind.forward, "__code__", None), "co_names", ())
    if not _MAY_DROP.search(" ".join([kind.__name__, *(names if "training" in names else ())])):
        return False
    _train(trial := copy_of(module), {kind})  # training may also move stored statistics
    try:
        found = plain_outputs(trial, example)
    except Exception:  # or need labels
        return False
    if found is None and wanted is not None and not is_a_mask and _varies(trial, example):
        raise McdcliError(
            f"The module cannot be scripted, and its {kind.__name__} draws masks of its own in training mode, which an "
            "export would lose. Use torch's dropout there, or export the module yourself with those masks on."
        )
    if found is None or wanted is None:
        return is_a_mask
    return [each.tobytes() for each in found] == [each.tobytes() for each in wanted]


def _varies(module: Any, example: Array) -> bool:
    """Tell whether a module's draws reach its outputs. Those of LayerDrop at a rate of 0 do not."""
    with torch.random.fork_rng(devices=[]), torch.no_grad(), Dropout(on=False):
        runs = [list(filter(torch.is_tensor, leaves(module(torch.tensor(example))))) for _ in range(4)]
    return not all(all(map(torch.equal, runs[0], other)) for other in runs[1:])


def _train(module: Any, kinds: set[type]) -> None:
    for each in module.modules():
        each.training |= type(each) in kinds
