"""Whether a run may add to the results that a state file holds."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.inputs.tables.columns import Columns
from mcdcli.models.files import model_hash
from mcdcli.sampling.masks import MASK_VERSION
from mcdcli.scoring.record import BASIS_TERMS, RunRecord, basis_of, rule_values
from mcdcli.scoring.request import Request
from mcdcli.settings import DECLARATIONS, Settings, plain_values
from mcdcli.settings.options import flag_of
from mcdcli.tasks import Binary, Multiclass, Task


def requested_basis(request: Request, kind: str) -> dict[str, Any]:
    """Return the basis of a request's results. The model is hashed, and not loaded."""
    hashes = [model_hash(path) for path in (request.model, *request.settings.ensemble)]
    return basis_of(request.settings, hashes, MASK_VERSION) | {"kind": kind}


def requested_record(request: Request, basis: dict[str, Any], task: Task) -> RunRecord:
    """Return a request's record, without its inputs' specs and its layout, which take the model to find."""
    settings = request.settings
    id_root = spellings(settings.id_root, request) if settings.id_root else []
    return RunRecord(basis, rule_values(settings), task, list(settings.features), id_root=id_root)


def spellings(folder: Path | str, request: Request) -> list[str]:
    """Return the paths that identify a folder. One is enough: a link may be repointed, or the folder moved."""
    assert request.options.state is not None
    real = os.path.realpath(folder)
    try:
        beside = os.path.relpath(real, request.options.state.parent)
    except ValueError:  # another drive
        beside = real
    return [os.path.abspath(folder), real, beside]


def differences(old: RunRecord, new: RunRecord) -> list[str]:
    """Say why the rows of `old` are not what `new` would give."""
    defaults = plain_values(Settings())
    found = [
        _changed(_term_for(name), *(each.basis.get(name, defaults.get(name)) for each in (old, new)))
        for name in sorted(old.basis.keys() | new.basis.keys())
        if old.basis.get(name) != new.basis.get(name) and not _changes_nothing(name, old, new)
    ]
    asked = Columns(list(old.features), "").expanded(new.features)
    if asked and not _same_features(asked, old):
        found.append(_changed("--features", old.features, new.features))
    if (old.id_root or new.id_root) and not set(old.id_root) & set(new.id_root):
        found.append(_changed("--id-root", old.id_root[:1], new.id_root[:1]))
    if new.layout and _model_reading(old) != _model_reading(new):
        found.append("this version of mcdcli reads the model differently")
    return found


def _term_for(name: str) -> str:
    if name in BASIS_TERMS:
        return BASIS_TERMS[name]
    return flag_of(name) if name in DECLARATIONS else f"the hash of the policy's {name} file"


def _changes_nothing(name: str, old: RunRecord, new: RunRecord) -> bool:
    """Tell a --cutoff that no pixel is judged by, and a new --task that the output has had all along."""
    if name == "cutoff":
        return old.task.per_pixel and len(old.task.predictions) > 2
    if name != "task" or "task" in old.basis:
        return False
    named = new.basis["task"]
    return bool(named == old.task.name or (named == Multiclass.name and isinstance(old.task, Binary)))


def _same_features(asked: Sequence[str], old: RunRecord) -> bool:
    """Compare features. Columns that are bound by name come first, whether or not they were asked for."""
    if len(old.input_specs) == 1 and "input" not in old.basis:
        return list(asked) == old.features
    return list(asked) == old.features[-len(asked) :] or sorted(asked) == sorted(old.features)


def _model_reading(record: RunRecord) -> list[Any]:
    return [
        [(each.shape, each.dtype, each.width) for each in record.input_specs],
        record.task,
        record.layout,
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
