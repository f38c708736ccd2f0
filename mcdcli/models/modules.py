"""A live torch module as the model. It is saved to a scratch folder, and read from there as any model is."""

import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from mcdcli.errors import McdcliError, UsageError
from mcdcli.models.files import MODULE_COPIES
from mcdcli.settings import load_settings


def is_module(model: object) -> bool:
    """Tell a module from a path, and refuse what is neither."""
    if isinstance(model, str | os.PathLike):
        return False
    if (torch := sys.modules.get("torch")) and isinstance(model, torch.nn.Module):
        return True
    remedy = ""
    if isinstance(model, Mapping):
        remedy = " Load these weights into their module, or name their file and arch=."
    elif hasattr(model, "get_params"):
        remedy = " Convert a scikit-learn model with skl2onnx.to_onnx, and name that file."
    raise UsageError(f"The model is a path or a torch.nn.Module, not a {type(model).__name__}.{remedy}")


class SavedModule:
    """A copy of a module on disk, which goes when this object does, or at the end of its `with` block."""

    def __init__(self, module: Any, config: Any, flags: Mapping[str, Any], inputs: Any = None) -> None:
        from mcdcli.models.torch.saving import save_module

        sizes = {name: flags.get(name) for name in ("shape", "size", "channels")}
        settings = load_settings(None, config and Path(config), sizes, keep_policy=False)
        self._folder = Path(tempfile.mkdtemp(prefix="mcdcli-"))
        self.remove = weakref.finalize(self, _remove, self._folder, os.getpid())
        item = tuple(inputs.shape[1:]) if hasattr(inputs, "dtype") and inputs.ndim > 1 else None
        self.path, saved = save_module(module, self._folder, settings, item)
        if saved:
            MODULE_COPIES[self._folder] = saved

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._name_in(error)
        self.remove()

    def named(self, text: str) -> str:
        """Call the module by its class, and not by the scratch file. A command needs a file, and gets a placeholder."""
        text = re.sub(rf"(mcdcli \w+ )'?{re.escape(str(self._folder))}\S+", r"\1MODEL", text)
        return text.replace(f"{self._folder}{os.sep}", "")

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except McdcliError as error:
            self._name_in(error)
            raise

    def _name_in(self, error: BaseException | None) -> None:
        if isinstance(error, McdcliError):
            error.args = (self.named(str(error)),)


def _remove(folder: Path, owner: int) -> None:
    MODULE_COPIES.pop(folder, None)
    if os.getpid() == owner:  # a server's forked workers share the folder, and come and go
        shutil.rmtree(folder, ignore_errors=True)
