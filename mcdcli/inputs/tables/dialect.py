"""A policy remembers how its calibration file was spelled. Later files may be spelled otherwise."""

from dataclasses import dataclass, fields, replace

from mcdcli.settings import Settings


@dataclass(frozen=True)
class UsualDialect:
    """Settles only what a file itself leaves open."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    no_header: bool = False


def without_usual(settings: Settings) -> tuple[Settings, UsualDialect]:
    """The settings that bind a table, and the part of the dialect that only a policy gave."""
    of_policy = settings.policy or settings.superseded
    names = [each.name for each in fields(UsualDialect) if of_policy and settings.origin(each.name) == "file"]
    usual = UsualDialect(**{name: getattr(settings, name) for name in names})
    return replace(settings, **{name: getattr(Settings, name) for name in names}), usual
