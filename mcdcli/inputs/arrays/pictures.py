"""A file of one item as a picture, for a person to look at."""

from contextlib import closing

import numpy as np
from PIL import Image

from mcdcli.errors import UnreadableError
from mcdcli.inputs.arrays.reader import ArrayFile, ArrayHeader
from mcdcli.inputs.arrays.selection import array_called, described
from mcdcli.settings import Settings


def picture_in(path: str, settings: Settings) -> Image.Image:
    """Return the one picture in a file. Values that are no levels are stretched from black to white."""
    with closing(ArrayFile(path)) as file:
        named = (array_called(name, file.arrays) for _, names in settings.input for name in names)
        found = list(filter(_is_picture, list(filter(None, named)) or file.arrays))
        if len(found) != 1:
            raise UnreadableError(f"the file holds {described(file.arrays)}, and not one picture")
        values = file.whole(found[0]).squeeze()
    if values.ndim == 3:
        values = (values if values.shape[2] in (3, 4) else np.moveaxis(values, 0, -1))[..., :3]
    with np.errstate(all="ignore"):
        if (values.astype(np.uint8) != values).any() or values.max() <= 1:
            values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
            values = np.rint(255 * (values - values.min()) / (np.ptp(values) or 1))
    return Image.fromarray(values.astype(np.uint8))


def _is_picture(array: ArrayHeader) -> bool:
    sides = [side for side in array.shape if side != 1]
    is_colour = len(sides) == 3 and bool({sides[0], sides[2]} & {3, 4})
    return array.holds_numbers and 0 not in sides and (len(sides) == 2 or is_colour)
