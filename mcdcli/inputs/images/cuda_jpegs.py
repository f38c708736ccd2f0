"""--fast-decode on CUDA: JPEGs are decoded by nvJPEG and resized there, and only the small pictures come back."""

import io
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image
from torch import Tensor

from mcdcli.errors import McdcliError
from mcdcli.inputs.encoding.pixels import ImageEncoder
from mcdcli.inputs.images.decoder import PlainJpeg, plain_jpeg, upright
from mcdcli.inputs.images.measures import grey_size
from mcdcli.inputs.images.raster import Size
from mcdcli.inputs.images.resize import scaled_size
from mcdcli.types import InputFile

_FILTERS = ("bilinear", "bicubic")
_GROUP_PIXELS = 1 << 25  # decoded at a time
_HELD_BYTES = 1 << 26  # of files, by each thread: a GPU's shard may be thousands of photographs
_MOST_SCALING = 64  # CUDA's antialiasing has room for only so wide a kernel
_one_group_at_a_time = threading.Lock()  # torchvision has one decoder


@dataclass(frozen=True)
class Reduced:
    """An upright picture, after resizing and before any cut."""

    picture: Image.Image
    for_grey: Image.Image | None  # at its `grey_size`
    stored_size: Size
    orientation: int


def read_jpegs(files: Sequence[InputFile], encoder: ImageEncoder, greys: bool) -> dict[int, Reduced]:
    """Read those of the files that CUDA can, by their places. Pillow reads the others, or says what is wrong."""
    settings, device = encoder.settings, device_for(encoder.settings.device)
    kernel = settings.interpolation.removeprefix("torchvision-")
    if kernel not in _FILTERS or settings.bands or settings.levels:
        return {}
    found = {}
    for size, orientation, members in _alike(files, encoder):
        wanted = [(scaled_size(size, encoder), kernel), *([(grey_size(size), "bilinear")] if greys else [])]
        scales = [old / new for sizes, _ in wanted for old, new in zip(size, sizes, strict=True)]
        if max(scales) > _MOST_SCALING or np.prod(wanted[0][0]) > _GROUP_PIXELS:
            continue
        _check_decoder(device)
        step = max(_GROUP_PIXELS // max(size[0] * size[1], int(np.prod(wanted[0][0]))), 1)
        for start in range(0, len(members), step):
            for at, (picture, *grey) in _readable(members[start : start + step], wanted, device):
                found[at] = Reduced(picture, grey[0] if grey else None, size, orientation)
    return found


def _alike(
    files: Sequence[InputFile], encoder: ImageEncoder
) -> Iterator[tuple[Size, int, list[tuple[int, PlainJpeg]]]]:
    """Yield JPEGs of one mode, size and orientation, with their places. Only some files are held at a time."""
    modes, alike, held = {1: ("L",), 3: ("L", "RGB")}.get(encoder.channels, ()), defaultdict(list), 0
    for at, file in enumerate(files):
        given = file.path if file.content is None else file.content
        jpeg = None if file.fault else plain_jpeg(given, encoder.settings)
        if jpeg and jpeg.mode in modes:
            alike[jpeg.mode, jpeg.size, jpeg.orientation].append((at, jpeg))
            held += len(jpeg.data)
        if held >= _HELD_BYTES or at == len(files) - 1:
            yield from ((size, orientation, members) for (_, size, orientation), members in alike.items())
            alike, held = defaultdict(list), 0


def device_for(asked: str) -> str:
    return asked if asked.startswith("cuda") else "cuda"


def _readable(
    members: Sequence[tuple[int, PlainJpeg]], wanted: Sequence[tuple[Size, str]], device: str
) -> list[tuple[int, list[Image.Image]]]:
    """Read a group, without the files that nvJPEG refuses."""
    try:
        pictures = _reduced([jpeg for _, jpeg in members], wanted, device)
    except torch.OutOfMemoryError as error:
        raise McdcliError(f"{device} has too little free memory to decode JPEGs; free some.") from error
    except RuntimeError:
        if len(members) > 1:
            return [each for one in members for each in _readable([one], wanted, device)]
        # Raises if the fault is the device's. Pillow would then read every file, and give other figures.
        _check_decoder.__wrapped__(device)
        return []
    return [(at, each) for (at, _), each in zip(members, pictures, strict=True)]


def _reduced(
    jpegs: Sequence[PlainJpeg], wanted: Sequence[tuple[Size, str]], device: str
) -> list[list[Image.Image]]:
    """Return each of some JPEGs, which are alike in mode, size and orientation, at each wanted size."""
    first, modes = jpegs[0], torchvision.io.ImageReadMode
    encoded = [torch.frombuffer(bytearray(each.data), dtype=torch.uint8) for each in jpegs]
    with _own_stream(device):
        decoded = torchvision.io.decode_jpeg(encoded, modes.GRAY if first.mode == "L" else modes.RGB, device)
        whole = torch.stack(decoded)
        whole = (
            whole.mT if first.orientation >= 5 else whole
        )  # so that rows are resized first, as Pillow does
        stacks = [_resized(whole, size, kernel) for size, kernel in wanted]
        stacks = [
            (each.mT if first.orientation >= 5 else each).permute(0, 2, 3, 1).contiguous() for each in stacks
        ]
        levels = [each.squeeze(-1).cpu().numpy() for each in stacks]
    return [
        [upright(Image.fromarray(each[at]), first.orientation) for each in levels] for at in range(len(jpegs))
    ]


def _resized(pictures: Tensor, size: Size, kernel: str) -> Tensor:
    """Resize the rows and then the columns, and round after each, as Pillow does."""
    for shape in ((pictures.shape[2], size[0]), (size[1], size[0])):
        if shape != tuple(pictures.shape[2:]):
            blended = torch.nn.functional.interpolate(pictures.float(), shape, mode=kernel, antialias=True)
            pictures = blended.add_(0.5).clamp_(0, 255).to(torch.uint8)
    return pictures


@contextmanager
def _own_stream(device: str) -> Iterator[None]:
    """Work beside the model. nvJPEG writes without waiting, so its memory must not come from the model's stream."""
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
        jpeg = PlainJpeg(file.getvalue(), mode, (128, 96), 1)
        try:
            found = [np.asarray(each) for (each,) in _reduced([jpeg] * 2, [((40, 24), "bilinear")], device)]
            cause = (
                ""
                if np.abs(np.stack(found) - expected).mean() < 2
                else "they come out otherwise than in Pillow"
            )
        except (RuntimeError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if cause:
            raise McdcliError(
                f"--fast-decode cannot decode JPEGs on {device} here ({cause}). Check torchvision's build, or remove "
                "--fast-decode; a policy that holds it must then be calibrated again."
            )
