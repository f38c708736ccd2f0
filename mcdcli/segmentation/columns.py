"""The columns of a segmentation's areas, read back."""

from mcdcli.types import AREA


def area_classes(names: list[str]) -> list[str]:
    """Those that have a pair of columns just before dice_spread."""
    found: list[str] = []
    end = names.index("dice_spread") if "dice_spread" in names else 0
    while end > 1 and names[end - 1] == f"{AREA}std_{(name := names[end - 2].removeprefix(AREA))}":
        found, end = [name, *found], end - 2
    return found
