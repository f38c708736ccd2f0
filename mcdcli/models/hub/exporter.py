"""A program that writes a folder's network as ONNX, with its dropout, into the working folder.

The libraries are never shown the model's folder, so they cannot pick a pickle or code from it. They get the
configuration, the tensors and copies of the tokenizer's files.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch

from mcdcli.models.hub.architectures import from_timm
from mcdcli.models.hub.checkpoints import from_checkpoint
from mcdcli.models.hub.refusals import BY_HAND, RefusalError, refuse_untrained
from mcdcli.models.hub.texts import feeds_for, saved_tokenizer
from mcdcli.models.hub.tracing import as_onnx, check_export
from mcdcli.models.hub.weights import read_tensors

_USUAL_SIZE = (224, 224)


def main() -> None:
    sys.addaudithook(_guard)
    try:
        export(**json.load(sys.stdin))
    except Exception as error:
        first = str(error).strip().partition("\n")[0][:300].rstrip(".")
        words = (
            str(error) if isinstance(error, RefusalError) else f"{type(error).__name__}: {first}. {BY_HAND}"
        )
        Path("fault").write_text(words, "utf-8")
        raise


def _guard(event: str, _: object) -> None:
    if event == "pickle.find_class":
        raise RefusalError(f"loading it needs a pickle, which could run code. {BY_HAND}")
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        raise RefusalError(f"loading it needs the network, which mcdcli never uses. {BY_HAND}")


def export(
    kind: str, config: dict[str, Any], size: list[int] | None, weights: list[str], tokenizer: list[str]
) -> None:
    if kind == "weights":
        model, config = from_checkpoint(config["arch"], weights[0], size)
        Path("config.json").write_text(json.dumps(config))
    else:
        model = (from_timm if kind == "timm" else _from_transformers)(config, read_tensors(weights))
    model = model.float().eval()
    torch.manual_seed(0)
    data = _text_network(model, tokenizer) if kind == "text" else _image_network(model, config, size)
    Path("model.onnx").write_bytes(data)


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
    refuse_untrained([*loading["missing_keys"], *(each[0] for each in loading["mismatched_keys"])])
    model.config.use_cache = False
    return model


def _picture(model: Any, config: dict[str, Any]) -> tuple[int, list[int] | None]:
    """Return the channels, and the size that the configuration gives."""
    if not hasattr(model, "config"):
        channels, *sides = model.pretrained_cfg["input_size"]
        return (config.get("model_args") or {}).get("in_chans", channels), sides
    vision = getattr(model.config, "vision_config", model.config)
    side = getattr(vision, "image_size", None)
    return getattr(vision, "num_channels", 3), [side, side] if isinstance(side, int) else side


def _text_network(model: Any, tokenizer_files: list[str]) -> bytes:
    feeds, long = feeds_for(model, saved_tokenizer(model, tokenizer_files) if tokenizer_files else None)
    with (
        torch.no_grad()
    ):  # first, since BigBird leaves its path for long texts for good once it sees a short one
        wanted = model(**long, return_dict=True).logits.numpy()
    data = as_onnx(model, feeds, {name: {0: "batch", 1: "tokens"} for name in long})
    try:
        check_export(data, [long], [wanted])
    except Exception as error:  # ONNX Runtime raises many kinds
        raise RefusalError(
            f"for a text of {long['input_ids'].shape[1]:,} tokens the export does not give the model's outputs, as it "
            "does for short ones. Lower model_max_length in tokenizer_config.json; longer texts are then cut."
        ) from error
    return data


def _image_network(model: Any, config: dict[str, Any], size: list[int] | None) -> bytes:
    channels, own_size = _picture(model, config)
    feeds = [
        {"pixel_values": torch.randn(count, channels, *size or own_size or _USUAL_SIZE)} for count in (2, 1)
    ]
    # With no size known, the sides stay open, so that a run asks for one and exports again.
    free = {"pixel_values": {0: "batch"} | ({} if size or own_size else {2: "height", 3: "width"})}
    return as_onnx(model, feeds, free)


if __name__ == "__main__":
    main()
