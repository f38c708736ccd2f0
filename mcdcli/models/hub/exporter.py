"""A program that writes a folder's network as ONNX, with its dropout, into the working folder.

The libraries are never shown the model's folder, so they cannot pick a pickle or code from it. They get the
configuration, the tensors and copies of the tokenizer's files.
"""

import io
import json
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from safetensors.torch import load_file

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
_MOST_BYTES = 2**31 - 2**25  # of one protobuf message
_USUAL_SIZE = (224, 224)
_WORDS = "The model reads these words only to be traced and then to be checked against its own library"
_BY_HAND = "Export it to ONNX yourself, and name that file."


class RefusalError(Exception):
    """With the cause and the remedy."""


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


def main() -> None:
    sys.addaudithook(_guard)
    try:
        export(**json.load(sys.stdin))
    except Exception as error:
        first = str(error).strip().partition("\n")[0][:300].rstrip(".")
        words = (
            str(error) if isinstance(error, RefusalError) else f"{type(error).__name__}: {first}. {_BY_HAND}"
        )
        Path("fault").write_text(words, "utf-8")
        raise


def _guard(event: str, _: object) -> None:
    if event == "pickle.find_class":
        raise RefusalError(f"loading it needs a pickle, which could run code. {_BY_HAND}")
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        raise RefusalError(f"loading it needs the network, which mcdcli never uses. {_BY_HAND}")


def export(
    kind: str, config: dict[str, Any], size: list[int] | None, weights: list[str], tokenizer: list[str]
) -> None:
    tensors = _tensors(weights)
    model = (_from_timm if kind == "timm" else _from_transformers)(config, tensors).float().eval()
    del tensors
    torch.manual_seed(0)
    if kind == "text":
        feeds = _texts(model, tokenizer)
        free = {name: {0: "batch", 1: "tokens"} for name in feeds[0]}
    else:
        channels, own_size = _picture(model, config)
        feeds = [
            {"pixel_values": torch.randn(count, channels, *size or own_size or _USUAL_SIZE)}
            for count in (2, 1)
        ]
        # With no size known, the sides stay open, so that a run asks for one and exports again.
        free = {"pixel_values": {0: "batch"} | ({} if size or own_size else {2: "height", 3: "width"})}
    network = Logits(model, list(feeds[0])).eval()
    with torch.no_grad():
        wanted = [network(*feed.values()).numpy() for feed in feeds]
        with _stochastic_depth(network, feeds[0]) as revived:
            proto = _traced(network, feeds[0], free)
        onnx.helper.set_model_props(proto, {_INACTIVE: "\n".join(_left_off(network, feeds[0], revived))})
    data = proto.SerializeToString()
    del model, network, proto
    _check(data, feeds, wanted)
    Path("model.onnx").write_bytes(data)


def _tensors(files: list[str]) -> dict[str, Any]:
    try:
        tensors = {name: each for file in files for name, each in load_file(file).items()}
    except Exception as error:
        raise RefusalError(
            f"its weights are truncated or damaged ({error}). Copy or download them again."
        ) from error
    if 4 * sum(each.numel() for each in tensors.values()) > _MOST_BYTES:
        raise RefusalError("it is over 2 GB as float32, the most that ONNX holds. Use a .pt2 export.")
    return tensors


def _from_transformers(config: dict[str, Any], tensors: dict[str, Any]) -> Any:
    import transformers

    architecture = getattr(transformers, config["architectures"][0], None)
    if architecture is None:
        raise RefusalError(
            f"transformers {transformers.__version__} has no {config['architectures'][0]}. Upgrade it; or, if "
            "that is a class of your own, export the model to ONNX."
        )
    # A configuration may name attention kernels, which would be downloaded. Only eager attention shows its dropout.
    plain = {key: value for key, value in config.items() if not key.endswith("_implementation")}
    model, loading = architecture.from_pretrained(
        None,
        config=architecture.config_class.from_dict(plain),
        state_dict=tensors,
        attn_implementation="eager",
        dtype=torch.float32,
        use_kernels=False,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    _refuse_untrained([*loading["missing_keys"], *(each[0] for each in loading["mismatched_keys"])])
    model.config.use_cache = False
    return model


def _from_timm(config: dict[str, Any], tensors: dict[str, Any]) -> Any:
    import timm

    if not timm.is_model(name := config["architecture"]):
        raise RefusalError(f"timm {timm.__version__} has no architecture {name}. Upgrade it.")
    timm.layers.set_fused_attn(False)
    given = config.get("pretrained_cfg") or config
    arguments = dict(config.get("model_args") or {})
    head = {"num_classes": config.get("num_classes", given.get("num_classes"))}
    head |= {"global_pool": config.get("global_pool"), "in_chans": given.get("input_size", [None])[0]}
    arguments = {key: value for key, value in head.items() if value is not None} | arguments
    shaping = {key: given[key] for key in ("input_size", "fixed_input_size") if key in given}
    # Not create_model, which would also follow a hub's name or a checkpoint's path among the arguments.
    create = timm.models.model_entrypoint(name.partition(".")[0])
    model = create(**arguments | {"pretrained": False, "pretrained_cfg_overlay": shaping})
    if not model.num_classes:
        raise RefusalError(
            "it is a backbone with no classifier. Name a checkpoint that was trained with one."
        )
    tensors = {key.removeprefix("timm_model."): each for key, each in tensors.items()}
    own = model.state_dict()
    _refuse_untrained(
        [key for key, each in own.items() if key not in tensors or tensors[key].shape != each.shape]
    )
    if extra := sorted(tensors.keys() - own.keys()):
        raise RefusalError(
            f"{name} has no place for the weights {extra[0]}. Check the architecture in config.json."
        )
    model.load_state_dict(tensors)
    return model


def _refuse_untrained(names: list[str]) -> None:
    if names:
        raise RefusalError(
            f"its weights hold no {_first_of(sorted(names))} of the size that config.json describes, so those "
            "would be random. Save the trained classifier whole."
        )


def _picture(model: Any, config: dict[str, Any]) -> tuple[int, list[int] | None]:
    """Return the channels, and the size that the configuration gives."""
    if not hasattr(model, "config"):
        channels, *sides = model.pretrained_cfg["input_size"]
        return (config.get("model_args") or {}).get("in_chans", channels), sides
    vision = getattr(model.config, "vision_config", model.config)
    side = getattr(vision, "image_size", None)
    return getattr(vision, "num_channels", 3), [side, side] if isinstance(side, int) else side


def _texts(model: Any, files: list[str]) -> list[Feed]:
    """Return batches of several sizes and lengths: a trace may have fixed either, or dropped a mask of ones."""
    import transformers

    words, names = _WORDS.split(), ["input_ids", "attention_mask"]
    most = getattr(model.config, "max_position_embeddings", 0) - 2
    tokenizer = None
    if files:
        Path("words").mkdir()
        for file in files:
            shutil.copyfile(file, Path("words", Path(file).name))
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            "words", config=model.config, local_files_only=True, trust_remote_code=False
        )
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise RefusalError(f"its {type(tokenizer).__name__} has no tokenizer.json form. {_BY_HAND}")
        tokenizer.backend_tokenizer.save("tokenizer.json", pretty=False)
        names += [name for name in tokenizer.model_input_names if name == "token_type_ids"]

    def tokens(count: int) -> Feed:
        if tokenizer is None:
            return {"input_ids": [5 + at for at in range(count)], "attention_mask": [1] * count}
        text = " ".join(words[:count])
        return dict(tokenizer(text, truncation=most > 0, max_length=most, return_attention_mask=True))

    pad = getattr(model.config, "pad_token_id", None)
    if pad is None:  # a decoder finds a text's last token by it
        raise RefusalError(
            "config.json has no pad_token_id, so texts cannot share a batch. Add the one of training."
        )
    feeds = []
    for counts in ((7, 3), (len(words), 2, 9), (1,)):
        rows = [tokens(count) for count in counts]
        feeds.append(
            {name: _padded([row[name] for row in rows], pad if name == "input_ids" else 0) for name in names}
        )
    return feeds


def _padded(rows: list[list[int]], filling: int) -> Any:
    length = max(map(len, rows))
    return torch.tensor([row + [filling] * (length - len(row)) for row in rows])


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
        f"{names[0]}\t{_first_of(names)} ({kind}): mcdcli has no mask of its kind"
        for kind, names in kinds.items()
    ]


def _first_of(names: list[str]) -> str:
    return f"{names[0]} and {len(names) - 1} more" if names[1:] else names[0]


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


def _check(data: bytes, feeds: list[Feed], wanted: list[Any]) -> None:
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    for feed, logits in zip(feeds, wanted, strict=True):
        (found,) = session.run(None, {each.name: feed[each.name].numpy() for each in session.get_inputs()})
        if found.shape != logits.shape or not np.allclose(found, logits, 0, 1e-3 * np.abs(logits).max()):
            raise RefusalError(f"the export gives other outputs than the model. {_BY_HAND}")


if __name__ == "__main__":
    main()
