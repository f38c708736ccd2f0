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
# The keys of timm's pretrained_cfg that say how pictures are prepared.
PICTURE_KEYS = ("input_size", "mean", "std", "crop_pct", "crop_mode", "interpolation")
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # in the libraries' order
_ADAPTER = "adapter_config.json"
_VOCABULARIES = (
    *("tokenizer.json", "vocab.txt", "vocab.json", "merges.txt", "tokenizer.model"),
    *("spiece.model", "spm.model", "sentencepiece.bpe.model"),
)
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_HEADS = {
    "ForSequenceClassification": "text",
    "ForImageClassification": "image",
    "ForSemanticSegmentation": "image",
}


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
    if (folder / _ADAPTER).exists():
        raise McdcliError(
            f"{folder} holds an adapter, such as LoRA, which is only a change to another model. Merge the two in "
            "Python, and name the new folder: peft.PeftModel.from_pretrained(base_model, "
            f'{str(folder)!r}).merge_and_unload().save_pretrained("merged"), and tokenizer.save_pretrained("merged").'
        )
    if not (folder / CONFIG).is_file():
        raise McdcliError(f"{folder} is a folder with no {CONFIG}; {_what_to_name(folder)}.")
    config = _object(folder / CONFIG)
    weights = _weights(folder)
    _refuse_own_code(folder / CONFIG, config, "AutoConfig", "AutoModel")
    if config.get("quantization_config"):
        raise McdcliError(
            f"{folder} holds quantised weights, which need other libraries; save the "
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
        "from a ...ForImageClassification, ...ForSemanticSegmentation or ...ForSequenceClassification, or by timm; "
        "export others to ONNX."
    )


def _refuse_own_code(file: Path, config: dict[str, Any], *classes: str) -> None:
    own = config.get("auto_map") or ()
    if own and (not isinstance(own, dict) or any(name.startswith(classes) for name in own)):
        raise McdcliError(
            f"{file} asks for code of its own (auto_map), which mcdcli never runs. If you trust that code, "
            "load the model in Python and export it to ONNX."
        )


def _weights(folder: Path) -> tuple[Path, ...]:
    for whole in (folder / name for name in _WEIGHTS):
        if whole.is_symlink() or whole.exists():
            return (_checked(whole),)
        if (index := Path(f"{whole}.index.json")).is_file():
            return _shards(index, whole.suffix)
    wanted = " or ".join(_WEIGHTS)
    if exports := [*sorted(folder.glob("*.onnx")), *sorted(folder.glob("onnx/*.onnx"))]:
        raise McdcliError(
            f"{folder} has no {wanted}; name the model file, such as {shlex.quote(str(exports[0]))}."
        )
    raise McdcliError(f"{folder} has no {wanted}; copy or download the weights into it, under that name.")


def _shards(index: Path, suffix: str) -> tuple[Path, ...]:
    shards = _object(index).get("weight_map")
    names = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
    if not names or any(Path(name).name != name or not name.endswith(suffix) for name in names):
        raise McdcliError(f"{index} must list {suffix[1:]} files in its own folder; save it again.")
    return tuple(_checked(index.with_name(name)) for name in names)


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
    if weights.suffix == ".safetensors" and start[8:9] != b"{":
        raise McdcliError(f"{weights} is no safetensors file; copy or download it again.")
    return weights
