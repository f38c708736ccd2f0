"""Settings from flags, the environment and a TOML file, in that order of rank."""

import filecmp
import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcdcli.errors import UsageError, warn
from mcdcli.records import FIRST_LOOK
from mcdcli.settings import values
from mcdcli.settings.declarations import DECLARATIONS, Settings
from mcdcli.settings.options import flag_of, parsed
from mcdcli.settings.policy import parse_policy
from mcdcli.settings.seal import check_overrides, check_seal

# Two ways to say one thing: giving either as a flag displaces both from the file.
_RIVALS = (
    ({"tau", "noise_std"}, {"variance_head"}),
    ({"tau"}, {"noise_std"}),
    ({"scaler"}, {"input_mean", "input_std"}),
    ({"case"}, {"case_pattern"}),
)
# Without these a model still runs, on numbers that mean something else.
_SCALING = ("pixels", "input_mean", "input_std", "scaler", "target_mean", "target_std", "features", "input")
_SCALING_OF_IMAGES = (
    "bgr",
    "size",
    "resize",
    "resize_to",
    "crop_rounding",
    "interpolation",
    "layout",
    "no_exif",
)


def load_settings(
    model: Path | None, config: Path | None, given: Mapping[str, Any], *, keep_policy: bool = True
) -> Settings:
    """`given` maps field names to flags' text or Python values; None means not given.

    Without `keep_policy` a policy file counts as ordinary settings, for calibrating anew.
    """
    file = config or settings_beside(model)
    document = _read_toml(file) if file else {}
    stored = _parse_all({key: value for key, value in document.items() if key != "policy"}, file)
    typed = _parse_all(given, None)
    if file and keep_policy and "policy" in document:
        stored["policy"] = parse_policy(document["policy"], file)
        stored["early_rule"] = document["policy"]["format"] == 1
        check_seal(document, file)
        if typed.get("passes") == values.AUTO and "passes" in stored["policy"].fitted:
            del typed["passes"]  # the policy holds the outcome
        check_overrides(Settings(**stored), typed, file)
    elif file and "policy" in document:
        with suppress(UsageError):  # one that is damaged may well be why it is calibrated anew
            stored["superseded"] = parse_policy(document["policy"], file)
            check_seal(document, file)  # an edit may have put a T of the user's own there
            stored |= _before_auto(stored["superseded"].fitted)
    for one, other in _RIVALS:
        for winner, loser in ((one, other), (other, one)):
            if winner & typed.keys():
                stored = {name: value for name, value in stored.items() if name not in loser}
    settings = Settings(model_folder=model and (model if model.is_dir() else model.parent))
    for layer, found in (("file", stored), ("variable", _from_environment()), ("flag", typed)):
        settings = settings.with_layer(layer, found)
    _check_together(settings)
    if settings.text_column and settings.text_column not in settings.keep:  # a reviewer must read the text
        settings = replace(settings, keep=(*settings.keep, settings.text_column))
    if config and (beside := displaced(model, config)):
        _warn_of_displaced(beside, config, settings)
    return settings


def _before_auto(fitted: tuple[str, ...]) -> dict[str, Any]:
    """What -T auto came to suits the model and the flags of that time, so a new calibration chooses anew."""
    asked = {"passes": values.AUTO, "stop_early": False}
    return {name: value for name, value in asked.items() if name in fitted}


def displaced(model: Path | None, config: Path | None) -> Path | None:
    """The model's own settings file, if `config` is read in its place."""
    beside = settings_beside(model)
    return beside if beside and config and os.path.realpath(beside) != os.path.realpath(config) else None


def is_policy(file: Path) -> bool:
    return "policy" in _readable(file)


def files_named(file: Path | None) -> list[Path]:
    """The lists of classes and the scalers that a settings file names."""
    document = _readable(file) if file and file.is_file() else {}  # a pipe can be read only once
    named = (document.get(key) for key in ("classes", "scaler", "categories", "tokenizer"))
    return [file.parent / each for each in named if file and isinstance(each, str)]


def _readable(file: Path) -> dict[str, Any]:
    """For a file that may not be in use, whose faults must not stop the run."""
    try:
        return _read_toml(file)
    except UsageError:
        return {}


def _chosen(settings: Settings) -> set[str]:
    """A flag is a deliberate choice, and so is what a policy was calibrated with."""
    names = set(settings.layers["flag"])
    if settings.policy or settings.superseded:
        names |= {
            name for name in settings.layers["file"] if getattr(settings, name) != getattr(Settings, name)
        }
    if names & {"scaler", "input_mean", "input_std"}:
        names |= {"scaler", "input_mean", "input_std", "features"} if settings.scaler else {"scaler"}
    return names


def _is_lost(name: str, theirs: Any, settings: Settings) -> bool:
    ours = getattr(settings, name)
    if name == "scaler" and isinstance(ours, Path) and isinstance(theirs, Path):
        return not filecmp.cmp(theirs, ours, shallow=False)
    # With no size, the model either says its own or is refused.
    return bool(theirs != ours and (ours or name != "size"))


def _warn_of_displaced(beside: Path, config: Path, settings: Settings) -> None:
    watched, lost = {*_SCALING, *_SCALING_OF_IMAGES} - _chosen(settings), []
    for key, value in _readable(beside).items():
        with suppress(UsageError, OSError):  # a fault in a file that is not in use must not stop the run
            name = key.replace("-", "_")
            if name in watched and _is_lost(name, _parse(name, value, key, beside.parent), settings):
                lost.append(key)
    if lost:
        remedy = (
            "Calibrate again with those"
            if settings.policy
            else f"Copy those lines to {config}, or give them as flags"
        )
        warn(
            f"--config {config} is read in place of {beside}, so the model runs without the scaling there: "
            f"{', '.join(lost)}. {remedy}."
        )


def settings_beside(model: Path | None) -> Path | None:
    if model is None:
        return None
    if model.is_dir():  # a dot in its name begins no suffix
        beside = Path(f"{model if model.name not in ('', '..') else os.path.abspath(model)}.toml")
    else:
        beside = model.with_suffix(".toml")
    return beside if beside != model and beside.is_file() else None


def plain_values(settings: Settings) -> dict[str, Any]:
    """Every setting as JSON and TOML can hold it, by field name. `load_settings` takes these back."""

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
        # Not splitlines, which also parts a name at U+2028 and its like.
        lines = re.split(r"\r\n|\r|\n", values.read_text(file).rstrip("\r\n"))
    except ValueError as error:
        raise UsageError(f"--config {error}.") from error
    try:
        return tomllib.loads("\n".join(lines))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}. {_remedy(str(error), lines)}") from error


def _remedy(fault: str, lines: list[str]) -> str:
    """Text pasted from a web page brings no-break spaces and curly quotes, which look right in an editor."""
    place = re.search(r"line (\d+), column (\d+)", fault)
    line = lines[int(place[1]) - 1] if place else lines[-1]
    character = line[int(place[2]) - 1 :][:1] if place else ""
    if not character.isascii():
        return f"In {line.strip()[:80]!r}, retype the {unicodedata.name(character, 'odd character').lower()}."
    return f'The line reads {line.strip()[:80]!r}; write lines such as pixels = "unit".'


def _parse_all(given: Mapping[str, Any], file: Path | None) -> dict[str, Any]:
    found = {}
    for key, value in given.items():
        name = key.replace("-", "_")
        where = f"{file}: {key}" if file else flag_of(name)
        if name not in DECLARATIONS:
            nearest = values.suggestion(name, DECLARATIONS)
            nearest = nearest.replace("_", "-") if file else nearest
            raise UsageError(f"{where if file else key} is not a setting; the nearest is {nearest}.")
        if name in found:
            raise UsageError(f"{where} is given twice, with a hyphen and with an underscore; keep one.")
        if value is not None:
            found[name] = _parse(name, value, where, file.parent if file else Path())
    return found


def _parse(name: str, value: Any, where: str, folder: Path) -> Any:
    """Paths in a settings file are relative to that file."""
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


def _check_together(settings: Settings) -> None:
    for one, other in _RIVALS:
        first, second = ([name for name in sorted(side) if getattr(settings, name)] for side in (one, other))
        if first and second:
            raise UsageError(f"{flag_of(first[0])} and {flag_of(second[0])} set the same thing; give one.")
    if settings.dropout_at and settings.dropout is None:
        raise UsageError("--dropout-at says where to insert dropout; add its rate, such as --dropout 0.2.")
    for name in ("resize_to", "crop_rounding"):
        if getattr(settings, name) and settings.resize not in ("crop", "squash"):
            raise UsageError(f"{flag_of(name)} applies only to cropping; add --resize crop.")
    for name in ("tokenizer", "max_tokens"):
        if getattr(settings, name) and not settings.text_column:
            raise UsageError(f"{flag_of(name)} is for text; name its column with --text-column.")
    if settings.missing == "mean" and not (settings.scaler or settings.input_mean):
        raise UsageError("--missing mean takes each column's mean from --scaler or --input-mean; add one.")
    if settings.stop_early and values.AUTO < settings.passes <= FIRST_LOOK:
        raise UsageError(
            f"--stop-early first looks after {FIRST_LOOK} passes; raise -T above that, or remove it."
        )
