"""Policies of earlier formats, as the present one would hold them."""

from collections.abc import Mapping
from typing import Any


def upgraded(table: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 knew one check, and kept its fields among the policy's own. Its tau may have been fitted."""
    if table["format"] > 1:
        return dict(table)
    found = {key: value for key, value in table.items() if not key.startswith("novelty")}
    check = {key[len("novelty-") :]: value for key, value in table.items() if key not in found}
    return found | {"fitted": ["tau"]} | ({"checks": {"novelty": check}} if check else {})
