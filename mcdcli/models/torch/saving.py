"""Save a copy of a live torch module, with its dropout, in a format that mcdcli reads."""

import copy
import hashlib
import json
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mcdcli.errors import McdcliError, UsageError
from mcdcli.models.calls import last_line
from mcdcli.settings import Settings
from mcdcli.types import Shape

_WRAPPERS = {"DataParallel": "module", "DistributedDataParallel": "module", "OptimizedModule": "_orig_mod"}
_DROPS = re.compile("Dropout|DropPath|StochasticDepth|Attention|Attn")
_PICTURES = ("input_size", "mean", "std", "crop_pct", "crop_mode", "interpolation")
_VALUES = re.compile(r"^[^/]*/(data|constants)(/(?!sample_inputs)|\.pkl$)")
_MANGLING = re.compile(rb"\.___torch_mangle_\d+")  # counts the classes that this process has compiled
_INCIDENTAL = re.compile(
    _MANGLING.pattern + rb"| # \S+:\d+:\d+$", re.MULTILINE
)  # with the places of the source


def save_module(
    module: Any, folder: Path, settings: Settings, shape: Shape | None
) -> tuple[Path, str | None]:
    """Return the file or folder, and a hash that any equal module gets. `shape` is that of an item, if known."""
    while type(module).__name__ in _WRAPPERS:
        module = getattr(module, _WRAPPERS[type(module).__name__])
    path = folder / type(module).__name__
    try:
        module = copy.deepcopy(module).cpu().float().eval()
    except Exception as error:  # a module may hold anything
        raise McdcliError(
            f"The module cannot be copied ({last_line(error)}); export it to a file."
        ) from error
    if type(module).__module__.startswith("transformers."):
        module.save_pretrained(path)
        return path, None
    if (pictures := getattr(module, "pretrained_cfg", None)) and hasattr(module, "get_classifier"):  # timm's
        classes = getattr(
            module.get_classifier(), "out_features", 0
        )  # a head of the user's own tells no task
        config = {"pretrained_cfg": {key: pictures.get(key) for key in _PICTURES}, "num_classes": classes}
        (folder / "config.json").write_text(json.dumps(config))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        code = _scripted(module, path) or _exported(module, path, settings, shape)
    return path, _hash(path, code)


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
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _exported(module: Any, path: Path, settings: Settings, shape: Shape | None) -> str:
    """Save an export, and return its code. Unlike a trace, it fails where the module branches on its input."""
    example = _example(module, settings, shape)
    for each in module.modules():
        each.training = bool(_DROPS.search(type(each).__name__)) or isinstance(each, nn.RNNBase)
    try:
        with _LiveDropout():
            program = torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
        with path.open("wb") as file:
            torch.export.save(program, file)
    except Exception as error:  # the exporter fails in many ways
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise McdcliError(
            f"The module can neither be scripted, nor be exported for items shaped {tuple(example.shape[1:])} "
            f"({cause}). Give one item's shape=, or export it yourself."
        ) from error
    return repr(example.shape) + str(program.graph)


class _LiveDropout(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Switches on the calls of dropout that read their module's mode."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "dropout" in getattr(function, "__name__", "") and "training" in (kwargs or {}):
            kwargs = kwargs | {"training": True}
        return function(*args, **kwargs or {})


def _example(module: Any, settings: Settings, shape: Shape | None) -> Any:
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
    return torch.zeros(2, *shape, dtype=torch.int64 if isinstance(first, nn.Embedding) else torch.float32)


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
