"""Which of a model's inputs come from the tokenizer, told by their names and types."""

import re
from collections.abc import Sequence

from mcdcli.settings import Settings
from mcdcli.types import STRING, InputSpec

IDS, MASK, TYPES, POSITIONS, LENGTH = "ids", "mask", "types", "positions", "length"
_NAMES = {
    MASK: re.compile(r"(?<![a-z])(att(n|ention)?_?|input_?)?masks?(?![a-z])"),
    TYPES: re.compile(r"token_?type|segment_?ids?|type_?ids"),
    POSITIONS: re.compile(r"pos(ition)?_?ids"),
    LENGTH: re.compile(r"(^|(text|seq(uence)?|token|input)s?_)len(gth)?s?$"),
    IDS: re.compile(r"input_?(word_?)?ids|token|^(ids|text|words)$"),
}
_PADDING = re.compile(r"pad")  # torch's padding masks are true where there is no token


def role_by_name(spec: InputSpec) -> str | None:
    role = next((role for role, name in _NAMES.items() if name.search(spec.name.lower())), None)
    if spec.dtype == STRING or (role == LENGTH and spec.shape not in (None, (), (1,))):
        return None
    if role == LENGTH:
        return role
    return role if _is_sequence(spec) and not _PADDING.search(spec.name.lower()) else None


def token_roles(specs: Sequence[InputSpec]) -> dict[str, str]:
    """Return each input's role; none if no input can be the ids. Unnamed ids are the first whole numbers."""
    roles = {spec.name: role for spec in specs if (role := role_by_name(spec))}
    named = [name for name, role in roles.items() if role == IDS]
    whole = [
        spec.name
        for spec in specs
        if spec.name not in roles and spec.dtype.startswith("int") and _is_sequence(spec)
    ]
    if not (ids := named or whole):
        return {}
    return {name: role for name, role in roles.items() if role != IDS} | {ids[0]: IDS}


def fixed_length(specs: Sequence[InputSpec]) -> int | None:
    """Return how many tokens the model takes, if it takes only one length."""
    roles = token_roles(specs)
    shapes = (spec.shape for spec in specs if roles.get(spec.name, LENGTH) != LENGTH)
    return next((shape[0] for shape in shapes if shape and shape[0]), None)


def unconfirmed_length(specs: Sequence[InputSpec], settings: Settings) -> int | None:
    """Return the length that texts would be padded to, if the model is told of no padding and nobody vouches for it."""
    roles = token_roles(specs)
    is_confirmed = settings.policy or any(name in ("", *roles) for name, _ in settings.shape)
    return None if is_confirmed or {MASK, LENGTH} & set(roles.values()) else fixed_length(specs)


def looks_like_text(specs: Sequence[InputSpec]) -> bool:
    return any(role_by_name(spec) == IDS and spec.dtype.startswith("int") for spec in specs)


def takes_one_text(spec: InputSpec) -> bool:
    return (
        spec.dtype == STRING and not spec.categories and all(size in (1, None) for size in spec.shape or ())
    )


def _is_sequence(spec: InputSpec) -> bool:
    return spec.shape is None or (len(spec.shape) == 1 and spec.shape != (1,))
