"""A DICOM file's first frame as a viewer shows it."""

from typing import Any, BinaryIO

import numpy as np
import pydicom
from PIL import Image
from pydicom.multival import MultiValue
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import pixel_array
from pydicom.uid import UID, ImplicitVRLittleEndian, JPEG2000TransferSyntaxes, JPEGExtended12Bit

from mcdcli.errors import UnreadableError
from mcdcli.inputs.images.frames import all_alike
from mcdcli.inputs.images.levels import stretched
from mcdcli.inputs.images.raster import Admit, Raster, plain_raster
from mcdcli.types import Array


def read_dicom(file: BinaryIO, admit: Admit, as_stored: bool) -> tuple[Image.Image | Raster, int]:
    """Read the first frame, and count the frames: 1 if all are alike.

    `as_stored` leaves out the rescale and the window.
    """
    header = pydicom.dcmread(file, force=True, stop_before_pixels=True)
    if "Rows" not in header or "Columns" not in header:
        raise UnreadableError("a DICOM file that is truncated, or holds no picture")
    admit((header.Columns, header.Rows))
    source = _pixel_source(file, header)
    picture = _picture(pixel_array(source, index=0), header, as_stored)  # reads no other frame of a file
    count = int(header.get("NumberOfFrames") or 1)
    is_still = count <= 1 or all_alike(pixel_array(source, index=at) for at in range(count))
    return picture, 1 if is_still else count


def _picture(values: Array, header: pydicom.Dataset, as_stored: bool) -> Image.Image | Raster:
    kind = header.get("PhotometricInterpretation", "MONOCHROME2")
    inverted = values.ndim == 2 and (kind == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE")
    if kind == "PALETTE COLOR":
        values, inverted = _palette_colours(values, header), False
    if as_stored:
        raster = plain_raster(values, 255 if values.dtype == np.uint8 else None)
        raster.inverted = inverted
        return raster
    if kind == "PALETTE COLOR":
        # Some makers put 8-bit colours in 16-bit entries.
        levels = stretched(values, 0, 255 if values.max() <= 255 else 65535)
    elif values.ndim == 3 and header.BitsStored > 8:
        return plain_raster(values, 2 ** int(header.BitsStored) - 1)
    elif values.ndim == 3:  # YBR has already become RGB
        levels = stretched(values, 0, 2 ** int(header.BitsStored) - 1)
    else:
        levels = _grey(values, header)
    return Image.fromarray(255 - levels if inverted else levels)


def _pixel_source(file: BinaryIO, header: pydicom.Dataset) -> BinaryIO | pydicom.Dataset:
    syntax = header.file_meta.get("TransferSyntaxUID")
    if syntax and (packages := _missing_decoder(syntax, header)):
        raise UnreadableError(f"{syntax.name} needs a decoder: pip install {packages}", transient=True)
    file.seek(0)
    # Some files are not encoded as they say, and only a whole read finds that out.
    is_mislabelled = (
        syntax and not syntax.is_implicit_VR and any(each.VR is None for each in header.elements())
    )
    if syntax is None or syntax.is_deflated or is_mislabelled or not getattr(header, "preamble", None):
        whole = pydicom.dcmread(file, force=True)
        whole.file_meta.TransferSyntaxUID = syntax or ImplicitVRLittleEndian
        return whole
    return file


def _missing_decoder(syntax: UID, header: pydicom.Dataset) -> str | None:
    """Name the packages to install, if any. pydicom counts Pillow and GDCM even for depths that they refuse."""
    decoder, deep = get_decoder(syntax), int(header.get("BitsStored") or 8) > 8
    plugins = set(decoder.available_plugins)
    if syntax in JPEG2000TransferSyntaxes:
        beyond_pillow = deep and int(header.get("SamplesPerPixel") or 1) > 1
        able = plugins - {"pillow"} if beyond_pillow else plugins
        return None if able else "pylibjpeg pylibjpeg-openjpeg"
    if syntax == JPEGExtended12Bit and deep:
        return None if "pylibjpeg" in plugins else "pylibjpeg pylibjpeg-libjpeg"
    return None if decoder.is_available else "python-gdcm"


def _grey(stored: Array, header: pydicom.Dataset) -> Array:
    """Apply the rescale, and then the file's first window or lookup table, or else the picture's own range."""
    values = _rescaled(stored, header)
    view = _of_first_frame(header, "FrameVOILUTSequence")
    centre, width = _first(view.get("WindowCenter")), _first(view.get("WindowWidth"))
    if view.get("VOILUTSequence"):
        table = view.VOILUTSequence[0]
        found, white = _looked_up(values, table.LUTDescriptor, table.LUTData, header)
        return stretched(found, 0, white)
    if centre is not None and width is not None and width > 0:
        function = view.get("VOILUTFunction", "LINEAR")
        if function == "SIGMOID":
            return stretched(np.tanh(2 * (values - centre) / width), -1, 1)
        if function != "LINEAR_EXACT":  # the standard's PS3.3, C.11.2.1.2
            centre, width = centre - 0.5, max(width - 1, 1e-6)
        return stretched(values, centre - width / 2, centre + width / 2)
    if header.BitsAllocated == 8 and values is stored and stored.dtype == np.uint8:
        return stretched(values, 0, 2 ** int(header.BitsStored) - 1)
    padding = _padding(stored, header)
    inside = values if padding is None or padding.all() else values[~padding]
    return stretched(values, float(inside.min()), float(inside.max()))


def _rescaled(stored: Array, header: pydicom.Dataset) -> Array:
    """Apply the rescale. Return `stored` itself if that is absent, empty or changes nothing."""
    rescale = _of_first_frame(header, "PixelValueTransformationSequence")
    if rescale.get("ModalityLUTSequence"):
        table = rescale.ModalityLUTSequence[0]
        return _looked_up(stored, table.LUTDescriptor, table.LUTData, header)[0]
    slope, intercept = _first(rescale.get("RescaleSlope")) or 1, _first(rescale.get("RescaleIntercept")) or 0
    return stored if (slope, intercept) == (1, 0) else stored.astype(np.float64) * slope + intercept


def _palette_colours(values: Array, header: pydicom.Dataset) -> Array:
    if "RedPaletteColorLookupTableData" not in header:  # it is stored in segments
        return apply_color_lut(values, header)[..., :3]
    descriptor = header.RedPaletteColorLookupTableDescriptor
    tables = [header[f"{colour}PaletteColorLookupTableData"].value for colour in ("Red", "Green", "Blue")]
    return np.dstack([_looked_up(values, descriptor, table, header)[0] for table in tables])


def _looked_up(values: Array, descriptor: Any, data: Any, header: pydicom.Dataset) -> tuple[Array, int]:
    """Return the entries for these values, and the most that one can be. pydicom's own lookups wrap at 256."""
    count, first, bits = descriptor
    count = count % 65536 or 65536
    if isinstance(data, bytes):  # 8-bit entries take a byte each, or a word
        word = ">u2" if header.original_encoding[1] is False else "<u2"
        data = np.frombuffer(data, word)
        data = data.astype("<u2").view(np.uint8) if bits == 8 and len(data) < count else data
    entries = np.atleast_1d(data)[:count]
    if len(entries) < count:
        raise UnreadableError(f"its lookup table has {len(entries):,} of {count:,} entries; export it again")
    if first >= 2**15 and values.min() < 0:  # a signed value that was written as unsigned
        first -= 2**16
    places = np.rint(np.subtract(values, first, dtype=np.float32)).clip(0, count - 1).astype(np.uint16)
    used = max(int(entries.max()).bit_length(), 8)  # makers often state the wrong depth
    return entries[places], 2 ** (bits if bits - 2 < used <= bits else used) - 1


def _padding(stored: Array, header: pydicom.Dataset) -> Array | None:
    """Flag the pixels outside the picture proper: those of one value, or of a range."""
    given = (header.get("PixelPaddingValue"), header.get("PixelPaddingRangeLimit"))
    if not isinstance(given[0], int):
        return None
    ends = np.array([each for each in given if isinstance(each, int)])
    if stored.dtype.kind == "i":  # often written as unsigned all the same
        ends = ends.astype(np.int16)
    padding: Array = (stored >= ends.min()) & (stored <= ends.max())
    return padding


def _of_first_frame(header: pydicom.Dataset, name: str) -> Any:
    """Return what holds the first frame's rescale or window. Enhanced files keep them in functional groups."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if header.get(groups) and header[groups][0].get(name):
            return header[groups][0][name][0]
    return header


def _first(value: Any) -> float | None:
    value = value[0] if isinstance(value, MultiValue) and len(value) else value
    return None if value is None or value == "" else float(value)
