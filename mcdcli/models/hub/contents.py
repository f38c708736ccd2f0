"""What a model folder holds, and whether it is safe to load. No library is needed to tell."""

import hashlib
import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcdcli.errors import McdcliError
from mcdcli.settings.values import read_text

CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_VOCABULARIES = (
    *("tokenizer.json", "vocab.txt", "vocab.json", "merges.txt", "tokenizer.model"),
    *("spiece.model", "spm.model", "sentencepiece.bpe.model"),
)
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_HEADS = {"ForSequenceClassification": "text", "ForImageClassification": "image"}


@dataclass(frozen=True)
class Contents:
    folder: Path
    kind: str  # text, image or timm
    config: dict[str, Any]
    weights: tuple[Path, ...]
    tokenizer: tuple[Path, ...]  # empty without a vocabulary

    @property
    def files(self) -> list[Path]:
        return [self.folder / CONFIG, *self.weights, *self.tokenizer]

    def hash(self) -> str:
        """Hash what makes the network and its tokens. A model card or the configuration's layout is no part of it."""
        digest = hashlib.sha256(json.dumps(self.config, sort_keys=True).encode())
        for path in (*self.weights, *self.tokenizer):
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


def contents_of(folder: Path) -> Contents:
    if not (folder / CONFIG).is_file():
        raise McdcliError(f"{folder} is a folder with no {CONFIG}; {_what_to_name(folder)}.")
    config = _object(folder / CONFIG)
    weights = _weights(folder)
    _refuse_own_code(folder / CONFIG, config, "AutoConfig", "AutoModel")
    if config.get("quantization_config") or (folder / "adapter_config.json").exists():
        raise McdcliError(
            f"{folder} holds quantised weights or an adapter, which need other libraries; save the merged "
            "model in full precision to a folder of its own, or export it to ONNX."
        )
    if config.get("is_encoder_decoder"):
        raise McdcliError(
            f"{folder} holds an encoder-decoder, such as BART or T5. Those find a text's end by counting a token "
            "across the batch, so one text could change another's score; use an encoder such as BERT."
        )
    kind = _kind(folder, config)
    tokenizer: list[Path] = []
    if kind == "text" and any((folder / name).is_file() for name in _VOCABULARIES):
        named = (folder / name for name in (*_VOCABULARIES, *_TOKENIZER_SETTINGS))
        tokenizer = [file for file in named if file.is_file()]
    if (own := folder / _TOKENIZER_SETTINGS[0]) in tokenizer:
        _refuse_own_code(own, _object(own), "AutoTokenizer")
    return Contents(folder, kind, config, weights, tuple(tokenizer))


def _what_to_name(folder: Path) -> str:
    if snapshot := min(folder.glob(f"snapshots/*/{CONFIG}"), default=None):
        return f"name one of its snapshots, such as {shlex.quote(str(snapshot.parent))}"
    return "the first argument is the model file, or a Hugging Face or timm folder"


def _object(file: Path) -> dict[str, Any]:
    try:
        found = json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise McdcliError(f"{file} is damaged ({error}); copy or download it again.") from error
    if not isinstance(found, dict):
        raise McdcliError(f"{file} holds no JSON object; copy or download it again.")
    return found


def _kind(folder: Path, config: dict[str, Any]) -> str:
    if isinstance(config.get("architecture"), str):
        return "timm"
    named = str(next(iter(config.get("architectures") or ()), "no architecture"))
    for head, kind in _HEADS.items():
        if head in named:
            return kind
    raise McdcliError(
        f"{folder / CONFIG} names {named}, which is no image or text classifier. Name a folder that was saved "
        "from a ...ForImageClassification or ...ForSequenceClassification, or by timm; export others to ONNX."
    )


def _refuse_own_code(file: Path, config: dict[str, Any], *classes: str) -> None:
    own = config.get("auto_map") or ()
    if own and (not isinstance(own, dict) or any(name.startswith(classes) for name in own)):
        raise McdcliError(
            f"{file} asks for code of its own (auto_map), which mcdcli never runs. If you trust that code, "
            "load the model in Python and export it to ONNX."
        )


def _weights(folder: Path) -> tuple[Path, ...]:
    if (folder / _WEIGHTS).is_symlink() or (folder / _WEIGHTS).exists():
        return (_checked(folder / _WEIGHTS),)
    if (folder / _INDEX).is_file():
        shards = _object(folder / _INDEX).get("weight_map")
        names = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
        if not names or any(Path(name).name != name or not name.endswith(".safetensors") for name in names):
            raise McdcliError(
                f"{folder / _INDEX} must list safetensors files in its own folder; save it again."
            )
        return tuple(_checked(folder / name) for name in names)
    if exports := [*sorted(folder.glob("*.onnx")), *sorted(folder.glob("onnx/*.onnx"))]:
        raise McdcliError(
            f"{folder} has no {_WEIGHTS}; name the model file, such as {shlex.quote(str(exports[0]))}."
        )
    if pickles := sorted(each for each in folder.iterdir() if each.suffix in (".bin", ".pt", ".pth")):
        raise McdcliError(
            f"{folder} has no {_WEIGHTS}, and mcdcli never unpickles files such as {pickles[0].name}. Download the "
            "safetensors weights; or, if you trust the model, load it in Python and save it again."
        )
    raise McdcliError(f"{folder} has no {_WEIGHTS}; copy or download the weights into it.")


def _checked(weights: Path) -> Path:
    try:
        with weights.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise McdcliError(f"Cannot read {weights}: {error.strerror}. Copy or download it again.") from error
    if start.startswith(b"version https://git-lfs"):
        raise McdcliError(
            f"{weights} is a Git LFS pointer, not the weights; run `git lfs pull` to fetch them."
        )
    if start[8:9] != b"{":
        raise McdcliError(f"{weights} is no safetensors file; copy or download it again.")
    return weights
