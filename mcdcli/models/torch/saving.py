"""Save a copy of a live torch module, with its dropout, in a format that mcdcli reads."""

import copy
import hashlib
import json
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from mcdcli.errors import McdcliError, UsageError
from mcdcli.models.files import ModuleCopy
from mcdcli.models.hub.contents import PICTURE_KEYS
from mcdcli.models.torch import live
from mcdcli.settings import Settings
from mcdcli.types import Array, Shape

_VALUES = re.compile(r"^[^/]*/(data|constants)(/(?!sample_inputs)|\.pkl$)")
_MANGLING = re.compile(rb"\.___torch_mangle_\d+")  # counts the classes that this process has compiled
# That count, and the places in the source.
_INCIDENTAL = re.compile(_MANGLING.pattern + rb"| # \S+:\d+:\d+$", re.MULTILINE)


def save_module(
    original: Any, folder: Path, settings: Settings, shape: Shape | None
) -> tuple[Path, ModuleCopy | None]:
    """Return the file or folder, and for a file what was saved. `shape` is that of an item, if known."""
    module = live.copy_of(original)
    path = folder / type(module).__name__
    if type(module).__module__.startswith("transformers.") and hasattr(module, "save_pretrained"):
        if _is_as_configured(module):
            module.save_pretrained(path)
            return path, None
        if module.main_input_name != "pixel_values":
            raise McdcliError(
                f"This {path.name} has hooks, layers or dropout rates that its config does not describe. Give "
                "from_pretrained your num_labels and rates, or export the model yourself."
            )
    if (pictures := getattr(module, "pretrained_cfg", None)) and hasattr(module, "get_classifier"):  # timm's
        # A head of the user's own tells no task.
        classes = getattr(module.get_classifier(), "out_features", 0)
        config = {"pretrained_cfg": {key: pictures.get(key) for key in PICTURE_KEYS}, "num_classes": classes}
        (folder / "config.json").write_text(json.dumps(config))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        code = _scripted(module, path) or _exported(module, original, path, _example(module, settings, shape))
    return path, ModuleCopy(module, _hash(path, code))


def _is_as_configured(module: Any) -> bool:
    """Tell whether transformers would build this very network from its config, which is all that a folder holds."""
    with torch.device("meta"):
        built = type(module)(copy.deepcopy(module.config))
    return repr(built) == repr(module) and not any(map(_is_patched, module.modules()))


def _scripted(module: Any, path: Path) -> str | None:
    """Save a script, which keeps all dropout and takes any size. Return its code, or None if there is none."""
    if not isinstance(module, torch.jit.ScriptModule) and any(map(_is_patched, module.modules())):
        return None
    try:
        script = torch.jit.script(module)
        script.save(str(path))
    except Exception:  # the compiler knows only a part of Python
        return None
    return str(script.inlined_graph)


def _is_patched(module: Any) -> bool:
    """Tell whether a module does more than its class's code, which is all that a script's forward holds."""
    hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    # transformers leaves hooks of its own behind, which only watch.
    hooked = any(not str(getattr(each, "__module__", "")).startswith("transformers.") for each in hooks)
    return bool(hooked or "forward" in vars(module) or type(module).__call__ is not nn.Module.__call__)


def _exported(module: Any, original: Any, path: Path, example: Array) -> str:
    """Save an export, and return its code. Unlike a trace, it fails where the module branches on its input."""
    try:
        with live.Sparing(original):
            live.switch_on_dropout(module, example)
        with live.Dropout(on=True):
            free = ({0: torch.export.Dim.AUTO},)
            program = torch.export.export(module, (torch.tensor(example),), dynamic_shapes=free)
        with path.open("wb") as file:
            torch.export.save(program, file)
    except McdcliError:
        raise
    except Exception as error:  # the exporter fails in many ways
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise McdcliError(
            f"The module can neither be scripted, nor be exported for one input of items shaped {example.shape[1:]} "
            f"({cause}). Give one item's shape=, or export it yourself."
        ) from error
    # A block under no_grad or autocast is a graph of its own, and a dict's keys stand in no graph.
    graphs = [each.graph for each in program.graph_module.modules() if hasattr(each, "graph")]
    return "\n".join(map(str, [example.shape, program.call_spec.out_spec, *graphs]))


def _example(module: Any, settings: Settings, shape: Shape | None) -> Array:
    """Make two items, of the shape that the settings, the inputs or the first layer give."""
    first = next(
        (each for each in module.modules() if next(each.parameters(recurse=False), None) is not None), None
    )
    if settings.shape:
        shape = settings.shape[0][1]
    elif settings.size:
        shape = (settings.channels or getattr(first, "in_channels", 3), *settings.size)
    elif pictures := getattr(module, "pretrained_cfg", None):
        shape = tuple(pictures["input_size"])
    elif shape is None and isinstance(first, nn.Linear | nn.BatchNorm1d):
        shape = (first.in_features if isinstance(first, nn.Linear) else first.num_features,)
    if shape is None:
        raise UsageError(
            "The module cannot be scripted, so its export needs an item's shape; give size= for pictures, or shape=. "
            "Texts are padded to shape=; if it was not trained on texts padded so, export it yourself for any length."
        )
    values = np.random.default_rng(0).random((2, *shape), np.float32)
    return (2 * values).astype(np.int64) if isinstance(first, nn.Embedding) else values


def _hash(path: Path, code: str) -> str:
    """Hash the code and the stored values. The rest of the file differs from one saving to the next."""
    digest = hashlib.sha256(_INCIDENTAL.sub(b"", code.encode()))
    with zipfile.ZipFile(path) as archive:
        for name in sorted(filter(_VALUES.search, archive.namelist())):
            stored = archive.read(name)
            digest.update(
                hashlib.sha256(_MANGLING.sub(b"", stored) if name.endswith(".pkl") else stored).digest()
            )
    return digest.hexdigest()
