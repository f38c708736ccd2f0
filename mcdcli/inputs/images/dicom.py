"""A DICOM file's first frame as a viewer shows it."""

from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
import pydicom
from PIL import Image
from pydicom.multival import MultiValue
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi
from pydicom.pixels.utils import pixel_array
from pydicom.uid import ImplicitVRLittleEndian

from mcdcli.errors import UnreadableError
from mcdcli.inputs.images.levels import stretched
from mcdcli.records import Array


def read_dicom(file: BinaryIO, admit: Callable[[tuple[int, int]], None]) -> tuple[Image.Image, int]:
    """The picture and the number of frames. `admit` may refuse a size before anything is decoded."""
    header = pydicom.dcmread(file, force=True, stop_before_pixels=True)
    if "Rows" not in header or "Columns" not in header:
        raise UnreadableError("a DICOM file that is truncated, or holds no picture")
    admit((header.Columns, header.Rows))
    values = _first_frame(file, header)
    kind = header.get("PhotometricInterpretation", "MONOCHROME2")
    if kind == "PALETTE COLOR":
        colours = apply_color_lut(values, header)[..., :3]
        # Some makers put 8-bit colours in 16-bit entries.
        levels = stretched(colours, 0, 255 if colours.max() <= 255 else 65535)
    elif values.ndim == 3:  # YBR has already become RGB
        levels = stretched(values, 0, 2 ** int(header.BitsStored) - 1)
    else:
        levels = _grey(values, header)
        if kind == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE":
            levels = 255 - levels
    return Image.fromarray(levels), int(header.get("NumberOfFrames") or 1)


def _first_frame(file: BinaryIO, header: pydicom.Dataset) -> Array:
    syntax = header.file_meta.get("TransferSyntaxUID")
    file.seek(0)
    if syntax is None or syntax.is_deflated or not getattr(header, "preamble", None):
        whole = pydicom.dcmread(file, force=True)
        whole.file_meta.TransferSyntaxUID = syntax or ImplicitVRLittleEndian
        return pixel_array(whole, index=0)
    if not get_decoder(syntax).is_available:
        raise UnreadableError(f"{syntax.name} needs a decoder: pip install python-gdcm", transient=True)
    return pixel_array(file, index=0)  # reads no other frame


def _grey(stored: Array, header: pydicom.Dataset) -> Array:
    """Rescale, then the file's first window or lookup table; with neither, the picture's own range."""
    rescale = _of_first_frame(header, "PixelValueTransformationSequence")
    values = apply_modality_lut(stored, rescale)
    view = _of_first_frame(header, "FrameVOILUTSequence")
    centre, width = _first(view.get("WindowCenter")), _first(view.get("WindowWidth"))
    if view.get("VOILUTSequence"):
        bits = view.VOILUTSequence[0].LUTDescriptor[2]
        return stretched(apply_voi(np.rint(values).astype(np.int64), view), 0, 2**bits - 1)
    if centre is not None and width is not None and width > 0:
        function = view.get("VOILUTFunction", "LINEAR")
        if function == "SIGMOID":
            return stretched(np.tanh(2 * (values - centre) / width), -1, 1)
        if function != "LINEAR_EXACT":  # the standard's PS3.3, C.11.2.1.2
            centre, width = centre - 0.5, max(width - 1, 1e-6)
        return stretched(values, centre - width / 2, centre + width / 2)
    if header.BitsAllocated == 8 and values is stored and stored.dtype == np.uint8:
        return stretched(values, 0, 2 ** int(header.BitsStored) - 1)
    padding = header.get("PixelPaddingValue")
    inside = values[stored != padding] if isinstance(padding, int) and (stored != padding).any() else values
    return stretched(values, float(inside.min()), float(inside.max()))


def _of_first_frame(header: pydicom.Dataset, name: str) -> Any:
    """Enhanced files keep rescale and window in functional groups."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if header.get(groups) and header[groups][0].get(name):
            return header[groups][0][name][0]
    return header


def _first(value: Any) -> float | None:
    value = value[0] if isinstance(value, MultiValue) and len(value) else value
    return None if value is None or value == "" else float(value)
