"""Which parts of a file, the columns of a table or the arrays of an .npz file, feed each of the model's inputs."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from mcdcli.settings.columns import Lists
from mcdcli.types import InputSpec

Part = TypeVar("Part")


class Parts(Protocol[Part]):
    """The columns or the arrays of one file."""

    def given(self, names: Sequence[str]) -> list[Part]:
        """Return those that --input lists for one input, or refuse a file that lacks them."""

    def called(self, name: str) -> list[Part]:
        """Return those that bear an input's name."""

    def rest(self, spec: InputSpec, taken: set[Part]) -> list[Part]:
        """Return those that are left for the one input which no name has settled."""

    def nothing_for(self, unbound: Sequence[InputSpec]) -> Exception: ...


def bind(specs: Sequence[InputSpec], given: Lists, parts: Parts[Part]) -> tuple[list[list[Part]], list[Part]]:
    """Return each input's parts: those that --input gives it, or else those of its name, or else the rest.

    Also return that rest, if an input took it.
    """
    names = dict(given)
    bound = {spec.name: parts.given(names.get(spec.name, ())) or parts.called(spec.name) for spec in specs}
    unbound = [spec for spec in specs if not bound[spec.name]]
    rest = []
    if len(unbound) == 1:
        taken = {part for own in bound.values() for part in own}
        bound[unbound[0].name] = rest = parts.rest(unbound[0], taken)
    if not all(bound.values()):
        raise parts.nothing_for(unbound)
    return list(bound.values()), rest
