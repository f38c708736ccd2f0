"""What every check provides. A new one is a file with one of these two, and its lines in registry.py."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from mcdcli.records import Array, Items
from mcdcli.sampling.sampler import Sampled
from mcdcli.settings.policy import StoredCheck


class Check(ABC):
    """Measures each item by what the model computed. `calibrate` fits it, and stores it beside the policy."""

    name: ClassVar[str]  # of its column, its file and its table in a policy
    flag: ClassVar[str]  # in `CheckFlags`
    needs: ClassVar[str]  # the part of `Keep` that it looks at
    reason: ClassVar[str] = ""  # none for one that has no limit, and is a measure for a threshold to go on
    advice: ClassVar[tuple[str, str]]  # for a reviewer: what that reason means, and what to do
    tells_foreign: ClassVar[str] = ""  # if `evaluate --ood` should try it: what it measures, in words

    limit: float | None = None

    @classmethod
    @abstractmethod
    def items_wanted(cls, count: int, flags: Any) -> int:
        """How many of the items to fit it on."""

    @staticmethod
    @abstractmethod
    def clues(sampled: Sampled) -> Array:
        """(N, ...): all that it needs beside the figures. `Sampled.clues` then holds these."""

    @classmethod
    @abstractmethod
    def fit(cls, sampled: Sampled, truth: Array | None, flags: Any) -> tuple["Check | None", Array]:
        """None if it had to give up. Also what the items measure under a fit that did not see them."""

    @abstractmethod
    def save(self) -> dict[str, Array]: ...

    @classmethod
    @abstractmethod
    def load(cls, arrays: Mapping[str, Array]) -> Self: ...

    @abstractmethod
    def measure(self, sampled: Sampled) -> Array:
        """(N,)."""

    def remarks(self) -> list[str]:
        """What fitting showed, for `calibrate` to say."""
        return []


class InputCheck(ABC):
    """Looks at the items alone, so it needs neither model nor labels. Its limits stand in the policy."""

    name: ClassVar[str]  # also its reason
    advice: ClassVar[tuple[str, str]]
    in_words: ClassVar[str]  # continues "refer when"

    def __init__(self, stored: StoredCheck) -> None:
        self.stored = stored

    @staticmethod
    @abstractmethod
    def clues(items: Items) -> Array | None:
        """(G, F), or None for items of another kind."""

    @classmethod
    @abstractmethod
    def fit(cls, clues: Array, columns: Sequence[str], rate: float) -> Self: ...

    @abstractmethod
    def quantities(self) -> list[str]:
        """What each of the F clues is, in words. Any that follow these are not watched for drift."""

    @abstractmethod
    def findings(self, clues: Array) -> Array:
        """(G,) objects: a `Finding`, or None."""

    @staticmethod
    def plain_findings(items: Items) -> Array | None:
        """Those that need no limits, and so are looked for in every run."""
        return None

    @staticmethod
    @abstractmethod
    def alarm(subject: str) -> str:
        """Continues "Most items", for a finding's subject."""
