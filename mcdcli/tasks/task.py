"""What every task has."""

import re
from dataclasses import asdict, dataclass
from typing import Any, ClassVar


@dataclass(frozen=True)
class Task:
    """What a model's outputs mean, settled once for each run."""

    names: tuple[str, ...]  # the model's own classes (two for a binary model), labels or regression outputs
    positive: tuple[int, ...] = ()  # the classes that `--positive` sums
    has_variance: bool = False  # regression passes carry K variances after the K values

    name: ClassVar[str]  # as --task spells it

    def stored(self) -> dict[str, Any]:
        """Give the fields that records, states and policies hold. `stored_task` takes them back."""
        return {"task": self.name, **asdict(self)}

    @property
    def predictions(self) -> tuple[str, ...]:
        """What the column `prediction` can hold."""
        return ("negative", "positive") if self.positive else self.names

    def name_at(self, text: str) -> str:
        """The class at a position from 0. Any other text stays, as does all where a number names another place."""
        positions = list(map(str, range(len(self.names))))
        moved = (name for name, at in zip(self.names, positions, strict=True) if name != at)
        if text not in positions or any(re.fullmatch(r"[-+]?\d+([.,]\d+)?", name) for name in moved):
            return text
        bearers = [name for name in self.names if int(text) in map(int, re.findall(r"\d{1,9}", name))]
        there = self.names[int(text)]
        return there if there in bearers or not bearers else text  # 1 may mean "grade 1", which stands at 0
