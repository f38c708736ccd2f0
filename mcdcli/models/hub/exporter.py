"""A program that writes a folder's network as ONNX, with its dropout, into the working folder.

The libraries are never shown the model's folder, so they cannot pick a pickle or code from it. They get the
configuration, the tensors and copies of the tokenizer's files.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch

from mcdcli.models.hub.architectures import from_timm
from mcdcli.models.hub.checkpoints import from_checkpoint
from mcdcli.models.hub.refusals import BY_HAND, RefusalError, refuse_untrained
from mcdcli.models.hub.tracing import Feed, as_onnx
from mcdcli.models.hub.weights import read_tensors

_USUAL_SIZE = (224, 224)
_WORDS = "The model reads these words only to be traced and then to be checked against its own library"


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
    Path("model.onnx").write_bytes(as_onnx(model, feeds, free))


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
            raise RefusalError(f"its {type(tokenizer).__name__} has no tokenizer.json form. {BY_HAND}")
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


if __name__ == "__main__":
    main()
