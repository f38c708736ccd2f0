"""A config.json, as transformers or timm writes it."""

import importlib.util
import math
import re
from pathlib import Path
from typing import Any

from mcdcli.models.metadata import statement as s
from mcdcli.models.metadata.statement import UnsupportedError, Values
from mcdcli.settings.class_lists import names_in

_TASKS = {
    "single_label_classification": "multiclass",
    "multi_label_classification": "multilabel",
    "regression": "regression",
}
_SYNSETS = {1000: "imagenet", 11821: "imagenet12k", 21841: "imagenet22k", 21843: "imagenet21k_goog"}


def is_timms(config: dict[str, Any]) -> bool:
    """Tell whether timm wrote this. Its early files are the bare pretrained_cfg."""
    return "pretrained_cfg" in config or {"architecture", "input_size", "crop_pct"} <= config.keys()


def outputs(config: dict[str, Any]) -> Values:
    names = _timms_names(config) if is_timms(config) else []
    if not names and config.get("id2label"):
        names = names_in(config["id2label"], "id2label")
    yield from s.classes(names)
    if problem := config.get("problem_type"):
        if problem not in _TASKS:
            raise UnsupportedError(f"the problem type {problem}")
        yield "task", _TASKS[problem]
        return
    head = re.search("For(Image|Sequence)Classification", str(config.get("architectures")))
    if (head or is_timms(config)) and (
        len(names) or config.get("num_classes", config.get("num_labels", 2))
    ) > 1:
        yield "task", "multiclass"  # as their libraries take it


def timms_pictures(config: dict[str, Any]) -> Values:
    """Read the preprocessing as `timm.data.create_transform` does for evaluation, with that function's defaults."""
    given = {key: each for key, each in (config.get("pretrained_cfg") or config).items() if each is not None}
    yield from s.scaling(
        given.get("mean", s.PRESETS["imagenet"][0]), given.get("std", s.PRESETS["imagenet"][1])
    )
    yield "bgr", False
    _, height, width = given.get("input_size", (3, 224, 224))
    if (built := (config.get("model_args") or {}).get("img_size")) and given.get("fixed_input_size"):
        height, width = (built, built) if isinstance(built, int) else built
    mode, share = given.get("crop_mode", "center"), given.get("crop_pct") or 0.875
    if mode not in ("center", "squash"):
        raise UnsupportedError(f"the crop mode {mode}")
    if height == width:
        yield from s.sizing((height, width), mode.replace("center", "crop"), math.floor(height / share))
    elif (mode, share) == ("squash", 1):
        yield from s.sizing((height, width), "stretch")
    else:
        raise UnsupportedError("a crop of an oblong size")
    yield "interpolation", given.get("interpolation", "bicubic")


def _timms_names(config: dict[str, Any]) -> list[str]:
    given = (config.get("pretrained_cfg") or {}) | config
    if listed := given.get("label_names") or given.get("labels"):
        names, described = names_in(listed, "names"), given.get("label_descriptions")
        return [str(described.get(name, name)) for name in names] if isinstance(described, dict) else names
    # A model that was tuned anew keeps its tag, but hardly its number of classes.
    count, spec = given.get("num_classes"), importlib.util.find_spec("timm")
    if count not in _SYNSETS or not re.search(r"in\d+k", str(given.get("tag"))) or not (spec and spec.origin):
        return []
    folder = Path(spec.origin).parent / "data" / "_info"  # importing timm would take seconds
    files = folder / f"{_SYNSETS[count]}_synsets.txt", folder / "imagenet_synset_to_lemma.txt"
    if not all(file.is_file() for file in files):
        return []
    synsets, lemmas = (file.read_text("utf-8").splitlines() for file in files)
    words = dict(line.split("\t") for line in lemmas)
    return [words[synset] for synset in synsets]
