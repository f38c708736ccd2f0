"""Refuse a torch program that could do more than compute, before any of it runs.

TorchScript runs a file's code while loading it (`__setstate__`, and the defaults of arguments), and has
operators that read and write files. So its source is searched as text, which needs no compiler.
"""

import re
from pathlib import Path

from mcdcli.errors import McdcliError

# The others talk to further processes, read and write pictures, or load tensors from disk.
_NAMESPACES = (
    *("aten", "prim", "prims", "torchvision", "sparse", "profiler"),
    *("quantized", "_quantized", "quantized_decomposed", "prepacked", "mkldnn", "mkldnn_prepacked", "onednn"),
)
_FILES_AND_RPC = ("save", "from_file", "rpc_async", "rpc_sync", "rpc_remote")

_GETATTR = re.compile(r"""\bgetattr\(([^(),"'#\n]+), "([^"\\\n]*)"\)""")  # as torch writes it
# A name after a dot, also across a line's end. A word in a sentence, a declaration or a longer path is none.
_NAME = r"(?:[.\n\r])[\s\\]*"
_SUSPECT = re.compile(
    rf"{_NAME}(?P<call>{'|'.join(_FILES_AND_RPC)})\b(?![.]| ?: | = )"
    rf"|(?<![\w.\"])(?P<other>ops\b(?!\.(?:{'|'.join(_NAMESPACES)})\.| ?: | [a-z]|\. [A-Z]|\.?\")[.\w]*)"
    r"|(?P<hidden>\bgetattr\b)"
)


def check_operator(path: Path, namespace: str, name: str) -> None:
    if namespace not in _NAMESPACES or name in _FILES_AND_RPC:
        raise _refusal(path, f"{namespace}::{name}")


def check_source(path: Path, source: str) -> None:
    """Refuse source code that names an operator which could do more than compute.

    Whatever names such an operator is refused, since a name can be kept in a variable and called later.
    """
    count = 1
    while count:
        source, count = _GETATTR.subn(r"\1.\2", source)
    if found := _SUSPECT.search(source):
        raise _refusal(path, found[found.lastgroup or 0])


def _refusal(path: Path, name: str) -> McdcliError:
    return McdcliError(
        f"{path} uses {name[:80]!r}, which is none of torch's operators that only compute, and could reach files or "
        "other processes; mcdcli will not load it. Export the network alone, with standard operators."
    )
