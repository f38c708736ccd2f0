"""What a check provides. A new one is a file with a `Check` or an `InputCheck`, and its entry in registry.py."""

import io
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from mcdcli.cases.grouping import Cases
from mcdcli.errors import UsageError
from mcdcli.inputs.findings import CUT, FRAMES, UNKNOWN_WORDS, Findings
from mcdcli.sampling.sampler import Sampled
from mcdcli.settings.policy import StoredCheck, StoredFile
from mcdcli.tasks import Task
from mcdcli.types import Array, Items

_PARTIAL_ALARMS = {
    CUT: "are texts that were cut, and so are referred. Split them; or, if the part that the model reads is "
    "enough, name its length with --max-tokens.",
    UNKNOWN_WORDS: "are texts mostly of words that the model does not know. Check their language, --encoding, "
    "and that the model is the right one.",
    FRAMES: "have further frames or pages, which the model does not see. Save each as a file of its own; or, "
    "if the pages are channels, name them with --bands.",
}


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
        """Return how many of the items to fit it on."""

    @staticmethod
    @abstractmethod
    def signals(sampled: Sampled) -> Array:
        """Return the (N, ...) values that it needs beside the figures. `Sampled.signals` then holds these."""

    @classmethod
    @abstractmethod
    def fit(
        cls, sampled: Sampled, task: Task, truth: Array | None, flags: Any
    ) -> tuple["Check | None", Array]:
        """Return the fitted check, or None if it gave up; and the items' measures under fits that left them out."""

    @abstractmethod
    def save(self) -> dict[str, Array]:
        """Return the arrays of its file."""

    @classmethod
    @abstractmethod
    def load(cls, arrays: Mapping[str, Array]) -> Self:
        """Rebuild the check from what `save` gave."""

    @classmethod
    def read(cls, stored: StoredCheck) -> Self:
        """Load the check from the file that a policy names."""
        assert stored.file and stored.hash
        data = StoredFile(stored.file, stored.hash).contents()
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            return cls.load(dict(arrays))

    @abstractmethod
    def measure(self, sampled: Sampled) -> Array:
        """Return one figure for each item."""

    def remarks(self) -> list[str]:
        """Return what fitting showed, for `calibrate` to say."""
        return []


class Reason(ABC):
    """A reason that a `Finding` can have, with the words that the review page and the alarms use for it."""

    name: ClassVar[str]
    counted: ClassVar[str]  # follows a number of items in calibrate's summary
    advice: ClassVar[tuple[str, str]]  # for a reviewer: what it means, and what to do

    @staticmethod
    @abstractmethod
    def alarm(subject: str) -> str:
        """Return the words that follow "Most items", for a finding's subject."""


class Partial(Reason):
    """The model saw only part of an item. Reading finds that, so no policy holds limits for it."""

    name, counted = "partial", "seen only in part"
    advice = (
        "The model saw only part of this item, and the rest may change the answer.",
        "Open the whole text or file, and judge it yourself.",
    )

    @staticmethod
    def alarm(subject: str) -> str:
        return _PARTIAL_ALARMS[subject]


class InputCheck(Reason):
    """Looks at the items alone, so it needs neither model nor labels. Its limits stand in the policy."""

    in_words: ClassVar[str]  # continues "refer when"

    def __init__(self, stored: StoredCheck) -> None:
        self.stored = stored

    @staticmethod
    @abstractmethod
    def signals(items: Items) -> Array | None:
        """Return the (G, F) values that it looks at, or None for items of another kind."""

    @classmethod
    @abstractmethod
    def fit(cls, values: Array, columns: Sequence[str], rate: float, cases: Cases | None = None) -> Self:
        """Learn limits that ordinary items leave at no more than this rate. By default each is a case."""

    @abstractmethod
    def quantities(self) -> list[str]:
        """Name the F values. Any that follow the named ones are not watched for drift."""

    @abstractmethod
    def find(self, values: Array) -> Findings:
        """Return the findings against the items that lie outside the limits."""

    @staticmethod
    def find_without_limits(items: Items) -> Findings | None:
        """Return the findings that are looked for in every run, or None for items of another kind."""
        return None

    def cannot_judge(self, items: Items) -> None:
        """Refuse items that lack the values which the policy has limits for."""
        raise UsageError(
            f"The policy also refers when {self.in_words}, which these inputs cannot show, so its promise "
            "would not hold. Give inputs of the kind that it was calibrated on, or calibrate on these."
        )
