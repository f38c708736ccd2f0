"""What a mask with a palette means. Optimisers and GIF writers renumber the indices, and keep only the colours."""

import numpy as np

from mcdcli.errors import UnreadableError
from mcdcli.labels.segmentation.coding import FULL, Coding
from mcdcli.records import Array


def through_palette(indices: Array, palette: Array, coding: Coding, is_stored: bool) -> Array:
    """Indices (H, W) and a palette (N, 3) -> the indices, or greys (H, W), or colours (H, W, 3)."""
    whole = np.pad(palette, ((0, max(int(indices.max()) + 1 - len(palette), 0)), (0, 0)))
    if coding.by_colour:
        return np.asarray(whole[indices])
    if not palette.any():  # nobody gave it colours
        return indices
    # Only a file's palette is sure to cover every index that its maker uses.
    is_short = is_stored and len(palette) <= FULL
    greys = set(palette[:, 0].tolist()) if (palette == palette[:, :1]).all() else set()
    is_plain = greys <= {0, FULL}
    are_values = bool(greys) and coding.knows(greys)
    if not coding.by_number and (is_plain or not are_values):
        _question_first(palette)
    if are_values and (is_short or not is_plain):
        return np.asarray(whole[:, 0][indices])
    colours = len(np.unique(palette, axis=0))
    if is_short and colours < coding.count and not coding.by_number:
        raise UnreadableError(
            f"has a palette of {colours} colours for {coding.count} classes, so its indices may have been "
            "renumbered; give --mask-values each class's colour, or 0,1,... to go by its indices"
        )
    return indices


def _question_first(palette: Array) -> None:
    """One colour before black: the background by its index, and the foreground by its look."""
    is_white = bool((palette[0] == FULL).all())
    if palette[0].any() and not (palette[1:2] if is_white else palette[1:]).any():
        first = "#" + palette[0].tobytes().hex()
        raise UnreadableError(
            f"has a palette that begins with {'white' if is_white else first}, which may be either class; give "
            f"--mask-values 0,1 to go by its indices, or --mask-values '#000000,{first}' to go by its colours"
        )
