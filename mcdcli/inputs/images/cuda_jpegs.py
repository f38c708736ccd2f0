"""--fast-decode on CUDA: JPEGs are decoded by nvJPEG and resized there, and only the small pictures come back."""

import io
import math
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image
from torch import Tensor

from mcdcli.errors import McdcliError
from mcdcli.inputs.encoding.pixels import ImageEncoder
from mcdcli.inputs.images.decoder import PlainJpeg, plain_jpeg
from mcdcli.inputs.images.jpeg import checked
from mcdcli.inputs.images.jpeg_parts import read_jpeg
from mcdcli.inputs.images.measures import caption_rows, grey_size, level_extremes, serves_for_grey
from mcdcli.inputs.images.raster import Size
from mcdcli.inputs.images.resize import placement_of, scaled_size
from mcdcli.types import Array, InputFile

Reduce = Callable[[Tensor], dict[str, Tensor]]  # (N, C, H, W) uint8 pictures, to smaller ones by name

_FILTERS = ("bilinear", "bicubic")
_GROUP_PIXELS = 1 << 25  # decoded at a time
_HELD_BYTES = 1 << 26  # of files, by each thread: a GPU's shard may be thousands of photographs
_MOST_SCALING = 64  # CUDA's antialiasing has room for only so wide a kernel
# The axes to flip, by orientation, once any transposing is done.
_FLIPS = {2: [3], 3: [2, 3], 4: [2], 6: [3], 7: [2, 3], 8: [2]}
_LUMA = (19595, 38470, 7471)  # Pillow's weights, of 65,536
# torchvision makes a plain RuntimeError of torch's, and gives nvJPEG's status as a number.
_OUT_OF_MEMORY = re.compile(r"out of memory|: 5$", re.MULTILINE)
_one_group_at_a_time = threading.Lock()  # torchvision has one decoder


@dataclass(frozen=True)
class Group:
    """N files of one size and orientation, as the model is to see them."""

    places: list[int]
    levels: Array  # (N, H, W, 1 or 3) uint8, in memory that should soon be given back
    extremes: Array  # (N, 2)
    greys: Array | None  # (N, h, w), as `grey_copy` makes them
    stored_size: Size
    orientation: int


def read_jpegs(files: Sequence[InputFile], encoder: ImageEncoder, greys: bool) -> Iterator[Group]:
    """Read those of the files that CUDA can. Pillow reads the others, or says what is wrong."""
    settings, device = encoder.settings, device_for(encoder.settings.device)
    kernel = settings.interpolation.removeprefix("torchvision-")
    if kernel not in _FILTERS or settings.bands or settings.levels:
        return
    for size, orientation, members in _alike(files, encoder):
        scaled = scaled_size(size, encoder)
        wanted = [scaled, grey_size(size)] if greys else [scaled]
        scales = [old / new for each in wanted for old, new in zip(size, each, strict=True)]
        if max(scales) > _MOST_SCALING or math.prod(scaled) > _GROUP_PIXELS:
            continue
        if min(*size, *scaled) == 1:  # torch's antialiasing resizes a single column wrongly
            continue
        _check_decoder(device)
        reduce = partial(_reduced, encoder=encoder, kernel=kernel, greys=greys)
        step = max(_GROUP_PIXELS // max(map(math.prod, (size, scaled, encoder.size))), 1)
        for start in range(0, len(members), step):
            for places, found in _readable(members[start : start + step], reduce, device):
                smaller = found["smaller"]
                extremes = level_extremes(smaller, caption_rows(scaled[1], size[1]))
                grey = found["grey"][..., 0].copy() if greys else None
                yield Group(places, found.get("framed", smaller), extremes, grey, size, orientation)


def _alike(
    files: Sequence[InputFile], encoder: ImageEncoder
) -> Iterator[tuple[Size, int, list[tuple[int, PlainJpeg]]]]:
    """Yield JPEGs of one mode, size and orientation, with their places. Only some files are held at a time."""
    modes, alike, held = {1: ("L",), 3: ("L", "RGB")}.get(encoder.channels, ()), defaultdict(list), 0
    for at, file in enumerate(files):
        given = file.path if file.content is None else file.content
        if not file.fault and (jpeg := plain_jpeg(given, encoder.settings, modes)):
            alike[jpeg.mode, jpeg.size, jpeg.orientation].append((at, jpeg))
            held += len(jpeg.data)
        if held >= _HELD_BYTES or at == len(files) - 1:
            yield from ((size, orientation, members) for (_, size, orientation), members in alike.items())
            alike, held = defaultdict(list), 0


def device_for(asked: str) -> str:
    return asked if asked.startswith("cuda") else "cuda"


def _readable(
    members: Sequence[tuple[int, PlainJpeg]], reduce: Reduce, device: str
) -> list[tuple[list[int], dict[str, Array]]]:
    """Read a group, in parts if need be, and without the files that nvJPEG refuses."""
    try:
        return [([at for at, _ in members], _decoded([jpeg for _, jpeg in members], reduce, device))]
    except RuntimeError as error:
        lacks_memory = _OUT_OF_MEMORY.search(str(error))
    # Only here has the traceback let go of the tensors.
    if half := len(members) // 2:
        return _readable(members[:half], reduce, device) + _readable(members[half:], reduce, device)
    # Where the fault is the device's, Pillow must not step in: it would give other figures.
    _check_decoder.__wrapped__(device)
    if lacks_memory:
        raise McdcliError(f"{device} has too little free memory to decode JPEGs; free some.")
    return []


def _decoded(jpegs: Sequence[PlainJpeg], reduce: Reduce, device: str) -> dict[str, Array]:
    """Decode JPEGs that are alike in mode, size and orientation. Return what `reduce` makes, channels last."""
    first, modes = jpegs[0], torchvision.io.ImageReadMode
    encoded = [torch.frombuffer(each.data, dtype=torch.uint8) for each in jpegs]
    with _own_stream(device):
        whole = torch.stack(
            torchvision.io.decode_jpeg(encoded, modes.GRAY if first.mode == "L" else modes.RGB, device)
        )
        whole = whole.mT if first.orientation >= 5 else whole
        whole = whole.flip(_FLIPS[first.orientation]) if first.orientation in _FLIPS else whole
        # These copies go to pinned memory, and are complete once the block is left.
        found = {
            name: each.permute(0, 2, 3, 1).contiguous().to("cpu", non_blocking=True)
            for name, each in reduce(whole).items()
        }
        del whole  # so that the next group can have its memory
    return {name: each.numpy() for name, each in found.items()}


def _reduced(whole: Tensor, encoder: ImageEncoder, kernel: str, greys: bool) -> dict[str, Tensor]:
    """Do to upright pictures what `resized`, `framed` and `grey_copy` do."""
    size = whole.shape[3], whole.shape[2]
    scaled = scaled_size(size, encoder)
    found = {"smaller": (smaller := _resized(whole, scaled, kernel))}
    if scaled != encoder.size[::-1]:
        sides = reversed(placement_of(size, encoder))
        added = [each for _, side, margin, frame in sides for each in (-margin, margin + frame - side)]
        found["framed"] = torch.nn.functional.pad(smaller, added)
    if greys:
        grey = _resized(
            _luma(smaller if serves_for_grey(scaled, size) else whole), grey_size(size), "bilinear"
        )
        margin = caption_rows(grey.shape[2], size[1])
        found["grey"] = grey[:, :, margin : grey.shape[2] - margin]
    return found


def _luma(pictures: Tensor) -> Tensor:
    if pictures.shape[1] == 1:
        return pictures
    red, green, blue = (band.int() * weight for band, weight in zip(pictures.split(1, 1), _LUMA, strict=True))
    return ((red + green + blue + (1 << 15)) >> 16).to(torch.uint8)


def _resized(pictures: Tensor, size: Size, kernel: str) -> Tensor:
    """Resize the rows and then the columns, and round after each, as Pillow does."""
    for shape in ((pictures.shape[2], size[0]), (size[1], size[0])):
        if shape != tuple(pictures.shape[2:]):
            blended = torch.nn.functional.interpolate(pictures.float(), shape, mode=kernel, antialias=True)
            pictures = blended.add_(0.5).clamp_(0, 255).to(torch.uint8)
    return pictures


@contextmanager
def _own_stream(device: str) -> Iterator[None]:
    """Work beside the model, on a stream that is idle between groups.

    nvJPEG writes without waiting for any stream, so its memory must come from one on which nothing is under way.
    """
    with _one_group_at_a_time:
        if not device.startswith("cuda"):
            yield
            return
        with torch.cuda.stream(_stream(device)):
            try:
                yield
            finally:
                _stream(device).synchronize()


@cache
def _stream(device: str) -> Any:
    return torch.cuda.Stream(device)


@cache
def _check_decoder(device: str) -> None:
    """Refuse a device that reads a made-up picture otherwise than Pillow does."""
    rows, columns = np.mgrid[:96, :128]
    levels = np.dstack([rows * 2, columns * 2, 128 + 100 * np.sin(rows / 9 + columns / 7)]).astype(np.uint8)
    for mode in ("RGB", "L"):
        file = io.BytesIO()
        Image.fromarray(levels).convert(mode).save(file, "JPEG", quality=90)
        expected = np.asarray(Image.open(file).resize((40, 24), Image.Resampling.BILINEAR), np.float32)
        jpeg = PlainJpeg(checked(read_jpeg(file)).bare, mode, (128, 96), 1)
        try:
            found = _decoded([jpeg] * 2, lambda whole: {"": _resized(whole, (40, 24), "bilinear")}, device)
            is_alike = np.abs(found[""] - np.atleast_3d(expected)).mean() < 2
            cause = "" if is_alike else "they come out otherwise than in Pillow"
        except (RuntimeError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if cause:
            raise McdcliError(
                f"--fast-decode cannot decode JPEGs on {device} here ({cause}). Check torchvision's build, or remove "
                "--fast-decode; a policy that holds it must then be calibrated again."
            )
