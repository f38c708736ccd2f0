"""An item whose parts can be removed one at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from mcdcli.types import Array, Tensors


@dataclass(frozen=True)
class Subject:
    x: Tensors  # the item itself
    parts: Sequence[dict[str, Any]]  # as the page is told of them
    # For some of the parts: copies of the item that each lack one, and (N,) which that is. A part may have several
    # copies, whose answers are averaged, or none.
    without: Callable[[range], tuple[Tensors, Array]]
    about: dict[str, Any] = field(default_factory=dict)  # for the page


# Reads the item of a row of the results. None if it can no longer be read.
Reader = Callable[[int], Subject | None]
