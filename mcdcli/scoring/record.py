"""The run record: what a set of results was made with.

A plain run writes it beside its output, as `<output>.record`. A state file holds one for each model and settings
that it has results of. A Parquet file also carries its own.
"""

import hashlib
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from mcdcli.inputs.text.files import tokenizer_hash
from mcdcli.outputs.atomic import replacing
from mcdcli.settings import DECLARATIONS, Policy, Settings, plain_values
from mcdcli.settings.policy import CUDA, INT8, StoredCheck
from mcdcli.tasks import Task, stored_task
from mcdcli.types import InputSpec

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT_VERSION = 2
# What a basis holds beside the settings and the hashes of the policy's checks, and how messages name it.
BASIS_TERMS = {
    "kind": "the kind of input",
    "models": "the model's hash",
    "mask_version": "the mask algorithm's version",
    "scaler": "the hash of --scaler",
    "tokenizer": "the hash of the tokenizer",
    INT8: "the hash of the policy's int8 trunk",
    "decoder": "the device that decodes JPEGs",
    "temperature": "the policy's temperature",
    "interval_scale": "the policy's interval scale",
    "set_limit": "the policy's limit for prediction sets",
}
# These choose which files are read or which rows are shown, and leave every row true.
# --declared acts only through other settings.
_FREE = {"declared", "include", "exclude", "format", "only_referred"}
_BY_CONTENT = {"ensemble", "scaler", "tokenizer", "id_root", "maps", "features"}  # not compared as typed
_LIMIT = "_limit"  # a rule holds a check's limit under the check's name and this


@dataclass(frozen=True)
class RunRecord:
    """The model, settings, task, rule and columns of some results. All but the task are in JSON's types.

    Values that are not set are left out, here and in storage, so that a later version may add some.
    """

    basis: dict[str, Any]  # whatever alters figures, ids or columns: see `basis_of`
    rule: dict[str, Any]  # whatever alters only the referral: see `rule_values`
    task: Task
    features: Sequence[str] = ()  # a table's feature names
    promise: str = ""  # the policy's, in words

    # The results file:
    columns: Sequence[str] = ()  # empty in a record of a release, until upgrade/results.py has seen the file
    figures: Sequence[str] = ()  # the columns of floats
    kept: Sequence[str] = ()  # the columns that were copied from the input
    only_referred: bool = False
    has_ids: bool = False  # the inputs are known to have named their items
    drift: bool = False  # the inputs are judged to have changed since calibration,
    drift_since: float = math.nan  # as from the run that ended at this time, in seconds; NaN for all the rows

    # With these a state file renders its rows, and applies another rule, without the model:
    id_root: Sequence[str] = ()  # the spellings of --id-root
    spec: Sequence[dict[str, Any]] = ()  # an `InputSpec` for each input
    layout: Sequence[list[Any]] = ()  # of an item's packed figures
    of_rows: bool = False  # the items are rows, and not files

    # For results that came with no record:
    inferred: bool = False  # it was read off the rows, and so has only the values that they show
    complete: bool = True  # the task names every class; an empty name stands for one that no row shows
    ordered: bool = True  # each class stands at its place in the model

    def stored(self) -> dict[str, Any]:
        """Return the record as JSON holds it."""
        optional = {
            each.name: getattr(self, each.name)
            for each in fields(self)
            if each.default is not MISSING and getattr(self, each.name) is not each.default
        }
        return {"basis": self.basis, "rule": self.rule, "readout": self.task.stored(), **optional}

    def document(self) -> dict[str, Any]:
        """Return the record as it goes with a results file."""
        return {"format": FORMAT_VERSION, **self.stored()}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a record. Damage raises here, and not when some part is first used."""
        rest = dict(stored)
        record = cls(rest.pop("basis"), rest.pop("rule"), stored_task(rest.pop("readout")), **rest)
        _ = record.input_specs, record.values["models"]
        return record

    @cached_property
    def values(self) -> dict[str, Any]:
        return self.basis | self.rule

    @property
    def text_columns(self) -> list[str]:
        """The column with the model's text, or the two of a pair."""
        named = self.basis.get("text_column") or []
        return [named] if isinstance(named, str) else list(named)

    @cached_property
    def input_specs(self) -> tuple[InputSpec, ...]:
        return tuple(InputSpec(**{name: _tupled(each) for name, each in spec.items()}) for spec in self.spec)

    @cached_property
    def settings(self) -> Settings:
        """Return settings that suffice to render the rows, and to apply the rule."""
        given = {name: value for name, value in self.values.items() if value is not None}
        declared = {name: given[name] for name in given.keys() & DECLARATIONS.keys() - _BY_CONTENT}
        check_names = self.basis.keys() - DECLARATIONS.keys() - BASIS_TERMS.keys()
        checks = {name: StoredCheck(given.get(name + _LIMIT)) for name in check_names}
        policy = Policy((), 0, set_limit=given.get("set_limit"), checks=checks)
        return Settings(**parsed_settings(declared), policy=policy)


def figure_settings(record: RunRecord) -> dict[str, Any]:
    """Return the settings that read a record's items and gave their figures, but for those that name files."""
    names = record.basis.keys() & DECLARATIONS.keys() - _BY_CONTENT - {"case", "case_pattern"}
    return parsed_settings({n: record.basis[n] for n in names if DECLARATIONS[n].effect != "presentation"})


def parsed_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Turn settings from JSON's types into their own."""
    return {name: None if each is None else DECLARATIONS[name].parse(each) for name, each in stored.items()}


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value


def basis_of(settings: Settings, models: Sequence[str], mask_version: int) -> dict[str, Any]:
    """Return whatever alters figures, ids or columns, in JSON's types."""
    settings = settings.with_layer("upgrade", {})
    defaults, policy = plain_values(Settings()), settings.policy
    basis = {
        name: value
        for name, value in plain_values(settings).items()
        if value != defaults[name]
        and name not in {*_FREE, *_BY_CONTENT, *_decided_by_ids(settings)}
        and DECLARATIONS[name].effect not in ("referral", "speed")
    }
    basis |= {
        "models": list(models),
        "mask_version": mask_version,
        "scaler": _scaler_hash(settings),
        "tokenizer": policy.tokenizer_hash if policy else tokenizer_hash(settings),
        "decoder": CUDA if settings.decodes_on_cuda else None,
        "maps": True if settings.maps else None,
        "output_frame": None if settings.output_frame == "whole" else settings.output_frame,  # as with none
    }
    if policy:
        basis |= {name: check.hash for name, check in policy.checks.items()}
        basis |= {"interval_scale": policy.interval_scale, "set_limit": policy.set_limit}
        basis[INT8] = policy.int8 and policy.int8.hash
        basis["temperature"] = None if policy.temperature == 1 else policy.temperature
    return {name: value for name, value in basis.items() if value is not None}


def _scaler_hash(settings: Settings) -> str | None:
    if (scaler := settings.scaler) is None:
        return None
    return hashlib.sha256(
        scaler.read_bytes() if isinstance(scaler, Path) else repr(scaler).encode()
    ).hexdigest()


def rule_values(settings: Settings) -> dict[str, Any]:
    """Return whatever can change without the model: the referral, and what the ids alone decide."""
    rule: dict[str, Any] = {
        "threshold": None if settings.threshold is None else list(map(list, settings.threshold)),
        "refer_class": list(settings.refer_class),
    }
    checks = settings.policy.checks if settings.policy else {}
    rule |= {name + _LIMIT: check.limit for name, check in checks.items() if check.limit is not None}
    if limits := [check.limits for check in checks.values() if check.limits]:
        rule["input_checks"] = hashlib.sha256(json.dumps(limits).encode()).hexdigest()[:16]
    return rule | {
        name: getattr(settings, name) for name in _decided_by_ids(settings) if getattr(settings, name)
    }


def _decided_by_ids(settings: Settings) -> tuple[str, ...]:
    return ("spot_check",) if settings.case_column else ("spot_check", "case", "case_pattern")


def output_fields(schema: "pa.Schema", kept: list[str], settings: Settings) -> dict[str, Any]:
    """Return those fields of a record that are known when a run begins to write its output."""
    return {
        "promise": settings.policy.promise if settings.policy else "",
        "columns": schema.names,
        "figures": float_columns(schema),
        "kept": kept,
        "only_referred": settings.only_referred,
    }


def float_columns(schema: "pa.Schema") -> list[str]:
    return [column.name for column in schema if column.type == "float64"]


def record_beside(results: Path) -> Path:
    return Path(f"{os.path.realpath(results)}.record")


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_record(results: Path, record: RunRecord) -> None:
    """Write a record beside its results. A digest ties it to these very rows."""
    document = record.document() | {"digest": file_sha256(results)}
    with replacing(record_beside(results)) as file:
        file.write(json.dumps(document).encode() + b"\n")
