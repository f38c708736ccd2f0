"""Trace a torch network to ONNX, with its dropout and stochastic depth."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

from mcdcli.models.hub.refusals import BY_HAND, RefusalError, first_of

Feed = dict[str, Any]
_OPSET = 17
_INACTIVE, _KIND = "mcdcli.inactive", "mcdcli.kind"  # the keys that models/onnx/ reads
_TORCHS_OWN = tuple(getattr(torch.nn, name) for name in dir(torch.nn) if "Dropout" in name)
_RATES = ("drop_prob", "drop_rate", "drop", "p")  # as modules of stochastic depth call theirs
# With the ranks at which the batch comes first, and then the channels.
_CHANNEL_DROPOUT = {
    torch.nn.functional.dropout1d: (3,),
    torch.nn.functional.dropout2d: (2, 3, 4),
    torch.nn.functional.dropout3d: (5,),
}


class Logits(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Any) -> Any:
        if not hasattr(self.model, "config"):  # timm's
            return self.model(*inputs)
        return self.model(**dict(zip(self.names, inputs, strict=True)), return_dict=True).logits


class Site(torch.autograd.Function):  # type: ignore[misc]
    """Leaves a note in the trace, where a mask of whole channels, paths or layers belongs."""

    @staticmethod
    def forward(_: Any, x: Any, rate: float, kind: str) -> Any:
        return x.clone()

    @staticmethod
    def symbolic(graph: Any, x: Any, rate: float, kind: str) -> Any:
        return graph.op("mcdcli::Drop", x, rate_f=rate, kind_s=kind).setType(x.type())


class LiveDropout(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Train mode would also skip layers, move BatchNorm, and add heads that only training has."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _CHANNEL_DROPOUT and args[0].dim() in _CHANNEL_DROPOUT[function]:
            return Site.apply(args[0], kwargs["p"], "channel") if kwargs["p"] else args[0]
        if function is not torch.nn.functional.dropout:
            return function(*args, **kwargs or {})
        return function(args[0], kwargs["p"], training=True) if kwargs["p"] else args[0]


class NoDropout(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Shows what else is random."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if function is torch.nn.functional.dropout else function(*args, **kwargs or {})


def as_onnx(model: Any, feeds: list[Feed], free: dict[str, dict[int, str]]) -> bytes:
    """Trace the model on the first feed, and check the trace on all. `free` names the axes of any size."""
    network = Logits(model, list(feeds[0])).eval()
    with torch.no_grad():
        feeds, wanted = map(list, zip(*(_steady(network, feed) for feed in feeds), strict=True))
        with _stochastic_depth(network, feeds[0]) as revived:
            proto = _traced(network, feeds[0], free)
        onnx.helper.set_model_props(proto, {_INACTIVE: "\n".join(_left_off(network, feeds[0], revived))})
    data: bytes = proto.SerializeToString()
    del proto
    check_export(data, feeds, wanted)
    return data


def _steady(network: Any, feed: Feed) -> tuple[Feed, Any]:
    """Return a feed and its logits. Noise whose last bit moves them can check nothing, and is made faint."""
    logits = network(*feed.values()).numpy()
    if (pixels := feed.get("pixel_values")) is not None:
        nudged = network(pixels.nextafter(pixels + 1)).numpy()
        if not np.allclose(nudged, logits, 0, 1e-4 * np.abs(logits).max()):
            feed = {"pixel_values": 0.5 + pixels / 30}
            logits = network(*feed.values()).numpy()
    return feed, logits


def _traced(network: Any, feed: Feed, free: dict[str, dict[int, str]]) -> Any:
    for module in network.modules():
        # These read their own mode, and pass on a rate of 0 in eval mode.
        if type(module).__name__.endswith(("Attention", "Attn")):
            module.training = True
    file = io.BytesIO()
    with LiveDropout():
        torch.onnx.export(
            network,
            tuple(feed.values()),
            file,
            input_names=list(feed),
            output_names=["logits"],
            dynamic_axes=free | {"logits": {0: "batch"}},
            training=torch.onnx.TrainingMode.PRESERVE,
            do_constant_folding=False,
            opset_version=_OPSET,
            dynamo=False,
        )
    proto = onnx.load_model_from_string(file.getvalue())
    for weights in proto.graph.initializer:  # layers go by these names, in which `Logits` has no part
        weights.name = weights.name.removeprefix("model.")
    for node in proto.graph.node:
        node.name = node.name.removeprefix("/model")
        for names in (node.input, node.output):
            names[:] = [name.removeprefix("model.") for name in names]
        if node.op_type == "Dropout":
            del node.input[2:]  # the rate stays, and a plain run is the library's eval mode
        elif node.domain == "mcdcli":
            _as_dropout(node, proto.graph)
    imported = [each for each in proto.opset_import if each.domain != "mcdcli"]
    del proto.opset_import[:]
    proto.opset_import.extend(imported)
    return proto


def _as_dropout(note: Any, graph: Any) -> None:
    given = {each.name: onnx.helper.get_attribute_value(each) for each in note.attribute}
    rate = onnx.numpy_helper.from_array(np.array(given["rate"], np.float32), f"{note.output[0]}_rate")
    graph.initializer.append(rate)
    note.domain, note.op_type = "", "Dropout"
    note.input.append(rate.name)
    del note.attribute[:]
    note.metadata_props.add(key=_KIND, value=given["kind"].decode())


@contextmanager
def _stochastic_depth(network: Any, feed: Feed) -> Iterator[set[str]]:
    """Put a `Site` wherever training drops a path or a layer, and give the names of the modules that do so."""
    rated = {module: key for module in network.modules() for key in _RATES if _is_rate(vars(module).get(key))}
    inputs = _inputs_of(network, feed, rated)
    revived, verdicts = set(), {}
    with ExitStack() as hooks:
        for name, module in network.named_modules():
            if module in inputs and not isinstance(module, _TORCHS_OWN):
                # Either the module is the mask, or it adds its one child's masked output to its input.
                path = next(module.children(), module)
                alike = (type(module), getattr(module, "scale_by_keep", True))
                if alike not in verdicts:
                    verdicts[alike] = _kind_of_path(module, path, rated[module], inputs[module])
                if kind := verdicts[alike]:
                    hook = partial(_after_path, getattr(module, rated[module]), kind)
                    hooks.enter_context(path.register_forward_hook(hook))
                    revived.add(name)
            if _is_rate(rate := vars(module).get("layerdrop")) and hasattr(module, "layers"):
                for layer in module.layers:
                    hooks.enter_context(layer.register_forward_hook(partial(_after_layer, rate)))
                revived.add(name)
        yield revived


def _is_rate(value: object) -> bool:
    return isinstance(value, float) and 0 < value < 1


def _after_path(rate: float, kind: str, module: Any, inputs: Any, output: Any) -> Any:
    return Site.apply(output, rate, kind)


def _after_layer(rate: float, module: Any, inputs: Any, output: Any) -> Any:
    """Put a `Site` on what a layer adds to its input.

    LayerDrop skips a layer, and does not scale it where it is kept.
    """
    changed = output[0] if isinstance(output, tuple) else output
    changed = inputs[0] + Site.apply(changed - inputs[0], rate, "unscaled path")
    return (changed, *output[1:]) if isinstance(output, tuple) else changed


def _inputs_of(network: Any, feed: Feed, modules: Any) -> dict[Any, Any]:
    """Return the input of each module that runs on one tensor."""
    found = {}

    def note(module: Any, args: Any, kwargs: Any) -> None:
        if len(args) == 1 and torch.is_tensor(args[0]) and not kwargs:
            found[module] = args[0].clone()

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(note, with_kwargs=True))
        network(*feed.values())
    return found


def _kind_of_path(module: Any, path: Any, rate_name: str, like: Any) -> str | None:
    """Return the kind of site that a module is, if it drops paths.

    By trial at a rate of a half: in training, each item must come out as with its path dropped, or kept.
    """
    x = torch.randn(like.shape)

    def scaled(factor: float) -> Any:
        with path.register_forward_hook(lambda *call: call[-1] * factor):
            return module(x.clone())

    rate, seen = getattr(module, rate_name), set()
    try:
        outcomes = {factor: scaled(factor) for factor in (0, 1, 2)}
        setattr(module, rate_name, 0.5)
        module.training = True
        for _ in range(12):
            for at, found in enumerate(module(x.clone())):
                fits = (
                    factor for factor, each in outcomes.items() if torch.allclose(found, each[at], 1e-5, 0)
                )
                seen.add(next(fits, None))
            if None in seen:
                break
    except Exception:  # it is some other module with such an attribute
        return None
    finally:
        setattr(module, rate_name, rate)
        module.training = False
    return "path" if seen == {0, 2} else "unscaled path" if seen == {0, 1} else None


def _left_off(network: Any, feed: Feed, revived: set[str]) -> list[str]:
    """Return a name, a tab and a note for each kind of dropout that the trace lacks. This spoils the network."""
    with LiveDropout():
        live = _drawing(network, feed)
    with NoDropout():
        fused = _drawing(network, feed)  # torch's own attention hides its call of dropout
    network.train()
    for name in revived:
        network.get_submodule(name).training = False
    with LiveDropout():
        in_training = _drawing(network, feed)
    with NoDropout():
        otherwise = set(_drawing(network, feed)) - set(fused)
    kinds: dict[str, list[str]] = {}
    for name in in_training:
        module = network.get_submodule(name)
        if _drops(module) if name in otherwise else name not in live:
            kinds.setdefault(type(module).__name__, []).append(name.removeprefix("model."))
    return [
        f"{names[0]}\t{first_of(names)} ({kind}): mcdcli has no mask of its kind"
        for kind, names in kinds.items()
    ]


def _drops(module: Any) -> bool:
    """Return whether a module's randomness is some kind of dropout, and not noise such as a jitter of positions."""
    rates = (key for key, value in vars(module).items() if "drop" in key and _is_rate(value))
    return bool(re.search("Drop|Stochastic", type(module).__name__)) or any(rates)


def _drawing(network: Any, feed: Feed) -> list[str]:
    """Return the modules whose own code draws random numbers."""
    found: list[str] = []
    running, state = [""], torch.get_rng_state()

    def note(entered: str | None, *_: Any) -> None:
        nonlocal state
        if not torch.equal(state, state := torch.get_rng_state()) and running[-1] not in found:
            found.append(running[-1])
        if entered is None:
            running.pop()
        else:
            running.append(entered)

    with ExitStack() as hooks:
        for name, module in network.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(partial(note, name)))
            hooks.enter_context(module.register_forward_hook(partial(note, None)))
        network(*feed.values())
    return found


def check_export(data: bytes, feeds: list[Feed], wanted: list[Any]) -> None:
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    for feed, logits in zip(feeds, wanted, strict=True):
        (found,) = session.run(None, {each.name: feed[each.name].numpy() for each in session.get_inputs()})
        if found.shape != logits.shape or not np.allclose(found, logits, 0, 1e-3 * np.abs(logits).max()):
            raise RefusalError(f"the export gives other outputs than the model. {BY_HAND}")
