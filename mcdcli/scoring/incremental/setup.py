"""What results were made with, and whether this run may add to them."""

import hashlib
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from mcdcli.errors import UsageError
from mcdcli.models.files import model_hash
from mcdcli.records import InputSpec, Readout
from mcdcli.sampling.masks import MASK_VERSION
from mcdcli.scoring.request import Request
from mcdcli.settings import DECLARATIONS, Policy, Settings, plain_values
from mcdcli.settings.declarations import flag_of

# These choose which files are read or which rows are shown, and leave every stored row true.
_FREE = {"include", "exclude", "format", "only_referred"}
_BY_CONTENT = {"ensemble", "scaler", "id_root", "maps", "features"}  # not compared as typed
_WORDS = {
    "kind": "the kind of input",
    "models": "the model's hash",
    "mask_version": "the mask algorithm's version",
    "scaler": "the hash of --scaler",
    "temperature": "the policy's temperature",
    "interval_scale": "the policy's interval scale",
    "novelty": "the hash of the policy's novelty file",
}


@dataclass(frozen=True)
class Setup:
    """All in JSON's types. Values that are not set are left out, so a later version may add settings."""

    basis: dict[str, Any]  # whatever alters figures, ids or columns
    rule: dict[str, Any]  # whatever alters only the referral
    features: list[str]  # a table's feature names
    id_root: list[str]  # its spellings
    # What loading the model showed; with these, rows are rendered and re-flagged without it.
    spec: dict[str, Any] = field(default_factory=dict)
    readout: dict[str, Any] = field(default_factory=dict)
    layout: list[list[Any]] = field(default_factory=list)

    def input_spec(self) -> InputSpec:
        return InputSpec(**_with_tuples(self.spec))

    def meaning(self) -> Readout:
        return Readout(**_with_tuples(self.readout))

    def settings(self) -> Settings:
        """As much of the settings as rendering rows takes."""
        limit, threshold = self.rule["novelty_limit"], self.rule["threshold"]
        needed = ("per_class", "per_pass", "keep", "tau", "noise_std")
        return Settings(
            threshold=None if threshold is None else tuple(map(tuple, threshold)),
            refer_class=tuple(self.rule["refer_class"]),
            policy=None if limit is None else Policy((), 0, novelty_limit=limit),
            **_with_tuples({name: self.basis[name] for name in needed if name in self.basis}),
        )

    def completed(
        self, spec: InputSpec, readout: Readout, layout: list[list[Any]], features: list[str]
    ) -> Self:
        found = {"spec": _with_lists(asdict(spec)), "readout": _with_lists(asdict(readout))}
        return replace(self, spec=found["spec"], readout=found["readout"], layout=layout, features=features)


def setup_of(request: Request, kind: str) -> Setup:
    """The part that is known without loading the model."""
    settings, policy = request.settings, request.settings.policy
    defaults, given = plain_values(Settings()), plain_values(settings)
    basis = {
        name: value
        for name, value in given.items()
        if value != defaults[name]
        and name not in _FREE | _BY_CONTENT
        and DECLARATIONS[name].effect not in ("referral", "speed")
    }
    basis |= {
        "kind": kind,
        "models": [model_hash(path) for path in (request.model, *settings.ensemble)],
        "mask_version": MASK_VERSION,
        "scaler": settings.scaler and hashlib.sha256(settings.scaler.read_bytes()).hexdigest(),
        "maps": True if settings.maps else None,
    }
    if policy:
        basis |= {"interval_scale": policy.interval_scale, "novelty": policy.novelty_hash}
        basis["temperature"] = None if policy.temperature == 1 else policy.temperature
    rule = {
        "threshold": None if settings.threshold is None else list(map(list, settings.threshold)),
        "refer_class": list(settings.refer_class),
        "novelty_limit": policy.novelty_limit if policy else None,
    }
    id_root = spellings(settings.id_root, request) if settings.id_root else []
    basis = {name: value for name, value in basis.items() if value is not None}
    return Setup(basis, rule, list(settings.features), id_root)


def spellings(folder: Path | str, request: Request) -> list[str]:
    """A folder is the same if any of these is: a link may be repointed, or it may move with the output."""
    assert request.state is not None
    real = os.path.realpath(folder)
    try:
        beside = os.path.relpath(real, request.state.parent)
    except ValueError:  # another drive
        beside = real
    return [os.path.abspath(folder), real, beside]


def differences(old: Setup, new: Setup) -> list[str]:
    """In words, why the rows of `old` are not what `new` would give."""
    defaults = plain_values(Settings())
    found = [
        _changed(
            _WORDS.get(name, flag_of(name)),
            *(each.basis.get(name, defaults.get(name)) for each in (old, new)),
        )
        for name in sorted(old.basis.keys() | new.basis.keys())
        if old.basis.get(name) != new.basis.get(name)
    ]
    if new.features and new.features != old.features:
        found.append(_changed("--features", old.features, new.features))
    if (old.id_root or new.id_root) and not set(old.id_root) & set(new.id_root):
        found.append(_changed("--id-root", old.id_root[:1], new.id_root[:1]))
    if new.layout and (old.spec, old.readout, old.layout) != (new.spec, new.readout, new.layout):
        found.append("this version of mcdcli reads the model differently")
    return found


def refusal(found: list[str], request: Request) -> UsageError:
    return UsageError(
        f"This run differs from the one that made {request.output}: {'; '.join(found)}. Go back to that, "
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


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}


def _with_lists(values: dict[str, Any]) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
