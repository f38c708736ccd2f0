"""Find the sources of a model's metadata: its own file, and the files beside it. It imports nothing heavy."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from mcdcli.inputs.text.files import file_beside
from mcdcli.models.metadata import configs, embedded, processors
from mcdcli.models.metadata import statement as s
from mcdcli.models.metadata.statement import Statement, Values
from mcdcli.settings.class_lists import listed_in
from mcdcli.settings.values import read_text

_LISTS = ("classes", "labels", "class_names", "class_indices", "class_to_idx", "id2label")
_CONFIG_KEYS = ("id2label", "problem_type", "model_type", "pretrained_cfg", "crop_pct")
_NESTED = "image_processor"
_SUFFIXES = (".txt", ".json", ".yaml", ".yml", ".names")
_RESULTS = re.compile(rb"\W*id\b.*\bprediction\b.*\brefer\b")  # the first line of an earlier -o labels.txt


def statements_of(model: Path) -> list[Statement]:
    """Return all that is declared of a model, the most reliable source first."""
    found = [*embedded.statements_in(model), *_of_configs(model)]
    found += [s.stated(str(file), s.OUTPUTS, _class_list(file), loose=True) for file in _class_files(model)]
    return [each for each in found if each.values or each.obstacle]


def reduces_labels(model: Path) -> bool:
    """Tell whether a model's processor ignores 0 in a mask, and takes 1 for the first class."""
    with suppress(ValueError, AttributeError):  # its statement says what is wrong with it
        written = _processor_settings(file) if (file := _processor_file(_folder_of(model))) else {}
        return bool(written.get("do_reduce_labels", written.get("reduce_labels")))  # its name until 2022
    return False


def _folder_of(model: Path) -> Path:
    return model if model.is_dir() else model.parent


def _of_configs(model: Path) -> Iterator[Statement]:
    config_file, processor_file = (
        file_beside(_folder_of(model), "config.json"),
        _processor_file(_folder_of(model)),
    )
    config: dict[str, Any] = {}

    def read_config() -> Values:
        text = read_text(config_file) if config_file else ""
        # Any program may keep a config.json.
        if any(f'"{key}"' in text for key in _CONFIG_KEYS):
            config.update(json.loads(text))
            yield from configs.outputs(config)

    yield s.stated(str(config_file), s.OUTPUTS, read_config())
    if configs.is_timms(config):
        yield s.stated(str(config_file), s.PICTURES, configs.timms_pictures(config))
    elif processor_file:
        yield s.stated(str(processor_file), s.PICTURES, _processor(processor_file, config))


def _processor_file(folder: Path) -> Path | None:
    """Return the file that transformers takes. An older processor_config.json says nothing of pictures."""
    newer = file_beside(folder, "processor_config.json")
    with suppress(ValueError):  # its statement says why it cannot be read
        if newer is None or f'"{_NESTED}"' not in read_text(newer):
            return file_beside(folder, "preprocessor_config.json")
    return newer


def _processor_settings(file: Path) -> Any:
    written = json.loads(read_text(file))
    return written.get(_NESTED, written)


def _processor(file: Path, config: dict[str, Any]) -> Values:
    yield from processors.preprocessing(_processor_settings(file), config.get("model_type"))


def _class_files(model: Path) -> list[Path]:
    """Return the class lists that bear the model's name, or else those with a usual name."""
    own = [f"{model.stem}{mark}{word}{end}" for mark in "._-" for word in _LISTS[:2] for end in _SUFFIXES]
    usual = [word + end for word in _LISTS for end in _SUFFIXES]
    for names in ([f"{model.stem}.names", *own], usual):
        if found := list(filter(None, map(partial(file_beside, _folder_of(model)), names))):
            return found
    return []


def _class_list(file: Path) -> Values:
    with suppress(OSError), file.open("rb") as lines:  # `listed_in` says why it cannot be read
        if _RESULTS.match(lines.readline(1 << 16)):
            return
    try:
        names = listed_in(file)
    except ValueError:
        if file.stem != "labels":
            raise
        return  # that name is as usual for the labels of a data set
    if len(set(names)) > 0.9 * len(names):  # and those repeat
        yield from s.classes(names)
