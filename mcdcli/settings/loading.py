"""Settings from flags, the environment, --config and the TOML file beside the model, in that order of rank."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.settings import values
from mcdcli.settings.applicability import check_needs
from mcdcli.settings.declarations import DECLARATIONS, NEGATIONS, Settings
from mcdcli.settings.options import flag_of, parsed
from mcdcli.settings.policy import check_format, parse_policy
from mcdcli.settings.seal import check_overrides, check_seal
from mcdcli.upgrade.policy import upgraded_policy

# Two ways to say one thing: giving either as a flag displaces both from the file.
_RIVALS = (
    ({"tau", "noise_std"}, {"variance_head"}),
    ({"tau"}, {"noise_std"}),
    ({"scaler"}, {"input_mean", "input_std"}),
    ({"case"}, {"case_pattern"}),
)


def load_settings(
    model: Path | None, config: Path | None, given: Mapping[str, Any], *, keep_policy: bool = True
) -> Settings:
    """Read the settings of a run. `given` maps field names to flags' text or Python values; None means not given.

    Without `keep_policy` a policy file counts as ordinary settings, for calibrating anew.
    """
    typed, stored = _parse_all(given, None), {}
    beside = settings_beside(model)
    file = config or beside
    if file:
        stored = _read_settings(file, keep_policy)
    if file and "policy" in stored:
        if typed.get("passes") == values.AUTO and "passes" in stored["policy"].fitted:
            del typed["passes"]  # the policy holds the outcome
        check_overrides(Settings(**stored), typed, file)
    elif (
        config
        and beside
        and "superseded" not in stored
        and os.path.realpath(config) != os.path.realpath(beside)
    ):
        # A plain --config lies over the model's own file, as flags would.
        own = _read_settings(beside, keep_policy)
        if "policy" in own:
            check_overrides(Settings(**own), stored, beside, given_in=config)
        stored = _without_rivals(own, stored) | stored
        if "policy" in stored:
            check_overrides(Settings(**stored), typed, beside)
    settings = Settings(model_folder=model and (model if model.is_dir() else model.parent))
    layers = {"file": _without_rivals(stored, typed), "variable": _from_environment(), "flag": typed}
    for layer, found in layers.items():
        settings = settings.with_layer(layer, found)
    _check_rivals(settings)
    check_needs(settings)
    # A reviewer must read the text.
    return replace(settings, keep=tuple(dict.fromkeys((*settings.keep, *settings.text_columns))))


def _read_settings(file: Path, keep_policy: bool) -> dict[str, Any]:
    """Read one file's values. Its [policy] table becomes `policy`; without `keep_policy`, `superseded`."""
    document = _read_toml(file)
    stored = _parse_all({key: value for key, value in document.items() if key != "policy"}, file)
    if "policy" not in document:
        return stored
    # A policy that is damaged may well be why it is calibrated anew.
    with nullcontext() if keep_policy else suppress(UsageError):
        check_format(document["policy"], file)
        policy = parse_policy(upgraded_policy(document["policy"]), file)
        stored["policy" if keep_policy else "superseded"] = policy
        check_seal(document, file)  # an edit may have put a T of the user's own there
        if not keep_policy:  # what -T auto chose suited the model and the flags of that time
            asked = {"passes": values.AUTO, "stop_early": False}
            stored |= {name: value for name, value in asked.items() if name in policy.fitted}
    return stored


def _without_rivals(lower: Mapping[str, Any], higher: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the lower layer's values that the higher one replaces under another name, or leaves with no use."""
    dropped: set[str] = set()
    for one, other in _RIVALS:
        if one & higher.keys():
            dropped |= other
        if other & higher.keys():
            dropped |= one
    if higher.get("resize") in ("stretch", "pad"):
        dropped |= {"resize_to", "crop_rounding"}
    return {name: value for name, value in lower.items() if name not in dropped}


def is_policy(file: Path) -> bool:
    return "policy" in _read_or_empty(file)


def files_named(file: Path | None) -> list[Path]:
    """Return the class lists, scalers, categories and tokenizers that a settings file names."""
    document = _read_or_empty(file) if file and file.is_file() else {}  # a pipe can be read only once
    named = (document.get(key) for key in ("classes", "scaler", "categories", "tokenizer"))
    return [file.parent / each for each in named if file and isinstance(each, str)]


def _read_or_empty(file: Path) -> dict[str, Any]:
    """Read a file that may not be in use, so that its faults must not stop the run."""
    try:
        return _read_toml(file)
    except UsageError:
        return {}


def settings_beside(model: Path | None) -> Path | None:
    """Return the model's own TOML file, if it has one."""
    if model is None:
        return None
    if model.is_dir():  # a dot in its name begins no suffix
        beside = Path(f"{model if model.name not in ('', '..') else os.path.abspath(model)}.toml")
    else:
        beside = model.with_suffix(".toml")
    return beside if beside != model and beside.is_file() else None


def plain_values(settings: Settings) -> dict[str, Any]:
    """Return every setting as JSON and TOML can hold it, by field name. `load_settings` takes these back."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(part) for part in value]
        return str(value) if isinstance(value, Path) else value

    found = {name: plain(getattr(settings, name)) for name in DECLARATIONS}
    if settings.passes == values.AUTO:
        found["passes"] = "auto"
    if settings.threshold is not None:
        found["threshold"] = [f"{measure}={limit!r}" for measure, limit in settings.threshold]
    return found


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        # Not splitlines, which also splits a name at U+2028 and its like.
        lines = re.split(r"\r\n|\r|\n", values.read_text(file).rstrip("\r\n"))
    except ValueError as error:
        raise UsageError(f"--config {error}.") from error
    try:
        return tomllib.loads("\n".join(lines))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}. {_remedy(str(error), lines)}") from error


def _remedy(fault: str, lines: list[str]) -> str:
    """Say how to mend a TOML error. Pasted text brings no-break spaces and curly quotes, which look right."""
    place = re.search(r"line (\d+), column (\d+)", fault)
    line = lines[int(place[1]) - 1] if place else lines[-1]
    character = line[int(place[2]) - 1 :][:1] if place else ""
    if not character.isascii():
        return f"In {line.strip()[:80]!r}, retype the {unicodedata.name(character, 'odd character').lower()}."
    return f'The line reads {line.strip()[:80]!r}; write lines such as pixels = "unit".'


def _parse_all(given: Mapping[str, Any], file: Path | None) -> dict[str, Any]:
    """Parse the keys of a file, or else flags, into values by field name."""
    found = {}
    for key, value in given.items():
        name = key.replace("-", "_")
        where = f"{file}: {key}" if file else flag_of(name)
        if name in NEGATIONS and value is not None:
            name, value = NEGATIONS[name], not parsed(DECLARATIONS[NEGATIONS[name]], value, where)
        if name not in DECLARATIONS and name not in NEGATIONS:
            nearest = values.suggestion(name, DECLARATIONS)
            nearest = nearest.replace("_", "-") if file else nearest
            raise UsageError(f"{where if file else key} is not a setting; the nearest is {nearest}.")
        if name in found and value is not None:
            raise UsageError(f"{where} is given twice, in two spellings; keep one.")
        if value is not None:
            found[name] = _parse(name, value, where, file.parent if file else Path())
    return found


def _parse(name: str, value: Any, where: str, folder: Path) -> Any:
    """Parse one value. Paths are relative to `folder`, where the settings file lies."""
    if name == "classes" and isinstance(value, str | Path) and os.path.isfile(folder / value):
        value = folder / value
    if name == "categories" and isinstance(value, str | os.PathLike):
        value = folder / os.path.expanduser(value)
    value = parsed(DECLARATIONS[name], value, where)
    if name == "ensemble":
        return tuple(folder / member for member in value)
    return folder / value if isinstance(value, Path) else value


def _from_environment() -> dict[str, Any]:
    variables = {name: f"MCDCLI_{name.upper()}" for name, d in DECLARATIONS.items() if d.effect == "speed"}
    return {
        name: _parse(name, os.environ[variable], variable, Path())
        for name, variable in variables.items()
        if os.environ.get(variable)
    }


def _check_rivals(settings: Settings) -> None:
    for one, other in _RIVALS:
        first, second = ([name for name in sorted(side) if getattr(settings, name)] for side in (one, other))
        if first and second:
            raise UsageError(f"{flag_of(first[0])} and {flag_of(second[0])} set the same thing; give one.")
