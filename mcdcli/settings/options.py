"""An option is declared once, as a dataclass field. Its flag, its keyword and its help follow from that."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

from mcdcli.errors import UsageError
from mcdcli.settings.applicability import check_needs
from mcdcli.settings.values import Parser

# What a change alters: the figures; only `refer`, `reason` and `detail`; which items are read;
# which rows, columns and files are written; or nothing but speed.
Effect = Literal["figures", "referral", "selection", "presentation", "speed"]
Options = TypeVar("Options")


@dataclass(frozen=True)
class Declaration:
    group: str
    parse: Parser
    metavar: str  # empty for a switch
    help: str
    effect: Effect = "figures"
    short: str | None = None
    repeatable: bool = False
    negatable: bool = False  # a switch that --no-NAME turns off


def declare(group: str, default: Any, *details: Any, **options: Any) -> Any:
    """Make the dataclass field of an option. The further arguments are those of `Declaration`."""
    return field(default=default, metadata={"declaration": Declaration(group, *details, **options)})


def declarations_of(owner: Any) -> dict[str, Declaration]:
    return {each.name: each.metadata["declaration"] for each in fields(owner) if each.metadata}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def parsed(declared: Declaration, value: Any, where: str) -> Any:
    """Parse an option's value. A refusal starts with `where`, which names the flag, variable or key."""
    try:
        return declared.parse(value)
    except ValueError as error:
        raise UsageError(f"{where} {error}.") from error


def options_of(owner: type[Options], given: Mapping[str, Any]) -> Options:
    """Build a command's options from those flags' text or Python values that it declares. None means not given."""
    own = {name: each for name, each in declarations_of(owner).items() if given.get(name) is not None}
    options = owner(**{name: parsed(each, given[name], flag_of(name)) for name, each in own.items()})
    check_needs(options)
    return options
