"""Commands that mcdcli suggests, spelled so that they can be pasted into a shell."""

import itertools
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from mcdcli.settings.declarations import DECLARATIONS
from mcdcli.settings.options import flag_of

_REPEATED = {"labels", "ood", *(name for name, each in DECLARATIONS.items() if each.repeatable)}


@dataclass(frozen=True)
class Invocation:
    """What the user gave to one command, for suggesting the next. What only Python holds is left in capitals."""

    model: str
    inputs: tuple[str, ...]
    flags: Mapping[str, Any]  # as typed, or Python's keywords; with `config`
    takes: Mapping[str, Mapping[str, Any]]  # the flags of each command

    @classmethod
    def of(
        cls,
        model: str | os.PathLike[str],
        inputs: Sequence[object],
        flags: Mapping[str, Any],
        config: str | os.PathLike[str] | None,
        takes: Mapping[str, Mapping[str, Any]],
    ) -> Self:
        paths = tuple(each if isinstance(each, str) else "INPUT" for each in inputs)
        typed = {"config": config, **flags}
        if typed.get("labels") is not None and not _are_names(typed["labels"], "INPUT" in paths):
            typed["labels"] = "LABELS"
        return cls(os.fspath(model), paths, typed, takes)

    def line(self, command: str, **changes: Any) -> str:
        """Spell a command with the given flags that it takes. `changes` add flags, and None removes one."""
        flags = {name: each for name, each in self.flags.items() if name in ("config", *self.takes[command])}
        paths = map(as_argument, (self.model, *self.inputs))
        return shlex.join(["mcdcli", command, *paths, *spelled_flags(flags | changes)])


def _are_names(labels: Any, may_be_values: bool) -> bool:
    """Tell whether --labels names files or columns. Beside inputs in memory, a list of texts holds the labels."""
    if isinstance(labels, str | os.PathLike):
        return True
    kinds = os.PathLike if may_be_values else str | os.PathLike
    return isinstance(labels, list | tuple) and all(isinstance(each, kinds) for each in labels)


def unused_name(stem: str, *suffixes: str) -> str:
    """Name a file with the first suffix, such that it replaces no file with any of them."""
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return (
        next(each for each in stems if not any(os.path.exists(each + end) for end in suffixes)) + suffixes[0]
    )


def as_argument(path: str) -> str:
    """Keep a path that starts with a dash from being read as a flag."""
    return f"./{path}" if path.startswith("-") and path != "-" else path


def spelled_flags(typed: Mapping[str, Any]) -> Iterator[str]:
    """Spell flags' text, or Python's keywords, as a command's words."""
    for name, given in typed.items():
        flag = "-o" if name == "output" else flag_of(name)
        if given is True:
            yield flag
            continue
        for value in _values(name, given):
            yield from (flag, value)


def _values(name: str, given: Any) -> list[str]:
    """Return the text for each repeat of a flag."""
    if isinstance(given, Mapping):
        return ["FILE"] if name == "categories" else [f"{key}={_joined(each)}" for key, each in given.items()]
    is_listed = isinstance(given, list | tuple) and all(isinstance(each, str | os.PathLike) for each in given)
    if name in _REPEATED and is_listed:
        return list(map(str, given))
    text = _joined(given)
    return [text] if text and given is not None and given is not False else []


def _joined(given: Any) -> str:
    return ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
