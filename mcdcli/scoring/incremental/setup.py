"""What results were made with, and whether this run may add to them."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from mcdcli.errors import UsageError
from mcdcli.inputs.tables.columns import Columns
from mcdcli.models.files import model_hash
from mcdcli.records import InputSpec
from mcdcli.sampling.masks import MASK_VERSION
from mcdcli.scoring.incremental.ledger import reading_state
from mcdcli.scoring.record import BY_CONTENT, LIMIT, basis_of, rule_values
from mcdcli.scoring.request import Request
from mcdcli.settings import DECLARATIONS, Policy, Settings, plain_values
from mcdcli.settings.options import flag_of
from mcdcli.settings.policy import INT8, StoredCheck
from mcdcli.tasks import Task, stored_task

_WORDS = {
    "kind": "the kind of input",
    "models": "the model's hash",
    "mask_version": "the mask algorithm's version",
    "scaler": "the hash of --scaler",
    "tokenizer": "the hash of the tokenizer",
    INT8: "the hash of the policy's int8 trunk",
    "temperature": "the policy's temperature",
    "interval_scale": "the policy's interval scale",
    "set_limit": "the policy's limit for prediction sets",
}


@dataclass(frozen=True)
class Setup:
    """All in JSON's types. Values that are not set are left out, so a later version may add settings."""

    basis: dict[str, Any]  # whatever alters figures, ids or columns
    rule: dict[str, Any]  # whatever alters only the referral
    features: list[str]  # a table's feature names
    id_root: list[str]  # its spellings
    # What loading the model showed; with these, rows are rendered and re-flagged without it.
    spec: list[dict[str, Any]] = field(default_factory=list)  # of each input
    readout: dict[str, Any] = field(default_factory=dict)
    layout: list[list[Any]] = field(default_factory=list)
    of_rows: bool = False  # and not of files

    def input_specs(self) -> tuple[InputSpec, ...]:
        return tuple(
            InputSpec(**{name: _tupled(value) for name, value in each.items()}) for each in self.spec
        )

    def meaning(self) -> Task:
        return stored_task(self.readout)

    @cached_property
    def settings(self) -> Settings:
        """Enough to render rows, and to judge them anew."""
        stored = {name: value for name, value in (self.basis | self.rule).items() if value is not None}
        declared = stored.keys() & DECLARATIONS.keys() - BY_CONTENT
        names = self.basis.keys() - DECLARATIONS.keys() - _WORDS.keys()
        checks = {name: StoredCheck(stored.get(name + LIMIT)) for name in names}
        values = {name: DECLARATIONS[name].parse(stored[name]) for name in declared}
        policy = Policy((), 0, set_limit=stored.get("set_limit"), checks=checks)
        return Settings(**values, policy=policy)

    def completed(
        self, specs: Sequence[InputSpec], readout: Task, layout: list[list[Any]], features: list[str]
    ) -> Self:
        # As the ledger will give them back.
        light = [asdict(replace(each, lexicons=())) for each in specs]
        spec, meaning = json.loads(json.dumps([light, readout.stored()]))
        return replace(self, spec=spec, readout=meaning, layout=layout, features=features)


@reading_state()
def stored_setup(description: dict[str, Any]) -> Setup:
    setup = Setup(**description)
    _ = setup.input_specs(), setup.meaning(), setup.basis["models"]  # any damage shows here
    return setup


def setup_of(request: Request, kind: str) -> Setup:
    """The part that is known without loading the model."""
    settings = request.settings
    basis = basis_of(
        settings, [model_hash(path) for path in (request.model, *settings.ensemble)], MASK_VERSION
    )
    id_root = spellings(settings.id_root, request) if settings.id_root else []
    return Setup(basis | {"kind": kind}, rule_values(settings), list(settings.features), id_root)


def spellings(folder: Path | str, request: Request) -> list[str]:
    """A folder is the same if any of these is: a link may be repointed, or it may move with the output."""
    assert request.options.state is not None
    real = os.path.realpath(folder)
    try:
        beside = os.path.relpath(real, request.options.state.parent)
    except ValueError:  # another drive
        beside = real
    return [os.path.abspath(folder), real, beside]


def differences(old: Setup, new: Setup) -> list[str]:
    """In words, why the rows of `old` are not what `new` would give."""
    defaults = plain_values(Settings())
    found = [
        _changed(
            _WORDS.get(
                name, flag_of(name) if name in DECLARATIONS else f"the hash of the policy's {name} file"
            ),
            *(each.basis.get(name, defaults.get(name)) for each in (old, new)),
        )
        for name in sorted(old.basis.keys() | new.basis.keys())
        if old.basis.get(name) != new.basis.get(name) and not _changes_nothing(name, old, new)
    ]
    asked = Columns(old.features, "").expanded(new.features)
    if asked and not _same_features(asked, old):
        found.append(_changed("--features", old.features, new.features))
    if (old.id_root or new.id_root) and not set(old.id_root) & set(new.id_root):
        found.append(_changed("--id-root", old.id_root[:1], new.id_root[:1]))
    if new.layout and _reading(old) != _reading(new):
        found.append("this version of mcdcli reads the model differently")
    return found


def _changes_nothing(name: str, old: Setup, new: Setup) -> bool:
    """Tell a --cutoff that no pixel is judged by, and a new --task that the output has had all along."""
    task = old.readout.get("task")
    if name == "cutoff":
        return task == "segmentation" and len(old.meaning().predictions) > 2
    if name != "task":
        return False
    return "task" not in old.basis and new.basis["task"] in (task, "multiclass" if task == "binary" else task)


def _same_features(asked: Sequence[str], old: Setup) -> bool:
    """Columns that are bound by name come first among the features, whether or not they were asked for."""
    if len(old.input_specs()) == 1 and "input" not in old.basis:
        return list(asked) == old.features
    return list(asked) == old.features[-len(asked) :] or sorted(asked) == sorted(old.features)


def _reading(setup: Setup) -> list[Any]:
    return [
        [(each.shape, each.dtype, each.width) for each in setup.input_specs()],
        setup.readout,
        setup.layout,
    ]


def refusal(found: list[str], request: Request) -> UsageError:
    return UsageError(
        f"This run differs from the one that made {request.options.output}: {'; '.join(found)}. Go back to that, "
        "choose another -o, or add --rescore to score everything again."
    )


def _changed(what: str, before: Any, now: Any) -> str:
    def spelled(value: Any) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        if isinstance(value, list):
            return ",".join(map(spelled, value)) or "not set"
        return "not set" if value is None else str(value)[: 12 if "hash" in what else None]

    return f"{what} was {spelled(before)} and is now {spelled(now)}"


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value
