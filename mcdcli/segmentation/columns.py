"""The columns of `--areas`, read back."""

from collections.abc import Sequence

from mcdcli.records import AREA


def area_classes(names: list[str]) -> list[str]:
    """Those that have a pair of columns just before dice_spread."""
    found: list[str] = []
    end = names.index("dice_spread") if "dice_spread" in names else 0
    while end > 1 and names[end - 1] == f"{AREA}std_{(name := names[end - 2].removeprefix(AREA))}":
        found, end = [name, *found], end - 2
    return found


def found_in(areas: Sequence[float | None], classes: Sequence[str]) -> str:
    """Of one row: the classes that have any area, joined by `;`, or else the background. Empty if not scored."""
    found = [name for name, area in zip(classes, areas, strict=True) if area and area > 0]
    return ";".join(name for name in found if name != classes[0]) or "".join(found)
