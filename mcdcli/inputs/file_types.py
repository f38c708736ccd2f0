"""What a file is, from its name and its first bytes; and how large it may be."""

import re

HEAD_BYTES = 256

# Bounds that lie above real use, and keep one absurd file from exhausting memory.
MAX_PIXELS = 150_000_000
MAX_ROW_BYTES = 8 << 20
MAX_COLUMNS = 200_000
MAX_ITEM_VALUES = 150_000_000  # of an array
MAX_WORKBOOK_BYTES = 256 << 20  # unpacked

ARRAY_SUFFIXES = frozenset({"npy", "npz"})
RAW_SUFFIXES = frozenset({"arw", "cr2", "cr3", "dng", "nef", "orf", "pef", "raf", "rw2", "srw"})
DICOM_SUFFIXES = frozenset({"dcm", "dicom"})
# Some are listed only so that such a picture becomes a referred row, and is not passed over.
IMAGE_SUFFIXES = (
    frozenset({"jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "tif", "tiff", "webp", "bmp", "gif"})
    | {"avif", "heic", "heif", "hif", "jp2", "j2k", "pbm", "pgm", "ppm", "pnm", "jxl", "psd"}
    | {"jpf", "jpx", "j2c", "jxr", "exr", "tga", "pcx", "pam", "pfm", "czi", "nd2", "lif", "e2e", "fda"}
    | RAW_SUFFIXES
    | DICOM_SUFFIXES
)
# An archive, a share or a volume has these unasked. Some hold thumbnails, or pictures that were deleted.
_SYSTEM_NAMES = frozenset(
    {
        "__macosx",
        "@eadir",
        "$recycle.bin",
        "system volume information",
        "lost+found",
        "thumbs.db",
        "desktop.ini",
    }
)

# Named as Pillow names them. Each is long enough that no table's header (BMI, P1) can match.
_IMAGE = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)"
    rb"|(?P<PNG>\x89PNG)"
    rb"|(?P<DICOM>.{128}DICM.\x00"  # before TIFF: a DICOM file's preamble may be a TIFF header
    rb"|[\x02\x08]\x00[\x00\x01\x05\x08\x16]\x00(?:UL|OB|CS|UI|[\x02-\x40]\x00\x00\x00))"  # old files have none
    rb"|(?P<TIFF>II[*+]\x00|MM\x00[*+])"
    rb"|(?P<WEBP>RIFF....WEBP)"
    rb"|(?P<GIF>GIF8[79]a)"
    rb"|(?P<BMP>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\x00\x00\x00)"
    rb"|(?P<AVIF>....ftyp(?:avi[fs]|m[is]f1(?:....){1,6}?avi[fs]))"
    rb"|(?P<HEIF>....ftyp(?:hei[cxms]|hev[cxms]|m[is]f1))"
    rb"|(?P<JPEG2000>\xff\x4f\xff\x51|\x00\x00\x00\x0cjP  )"
    rb"|(?P<PPM>P[1-6]\s+(?:#[^\n]*\n\s*)*\d+ \d+\s)",
    re.DOTALL,
)


# A long comment may run past the head. A column of whole numbers that is named P1 would match too.
_LOOSE_PNM = re.compile(rb"P[1-6](?:(?:\s|#[^\n\r]*+)++\d++){2}[\s#]|P[1-6][\s\d]*+(?:#[^\n\r]*+\s*+)++\Z")
_TABLE_SUFFIXES = frozenset({"csv", "tsv", "tab", "txt", "dat", "data"})


def image_format(head: bytes, suffix: str | None = None) -> str | None:
    """Return an image's format. With the file's suffix, also a format that only it can tell from a table."""
    if found := _IMAGE.match(head):
        return found.lastgroup
    return "PPM" if suffix is not None and suffix not in _TABLE_SUFFIXES and _LOOSE_PNM.match(head) else None


def is_parquet(head: bytes) -> bool:
    return head.startswith(b"PAR1\x15")


def is_npy(head: bytes) -> bool:
    return head.startswith(b"\x93NUMPY")


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def is_npz(head: bytes) -> bool:
    """Tell an .npz file by the name of its first member."""
    return is_zip(head) and head[30 : 30 + int.from_bytes(head[26:28], "little")].endswith(b".npy")


def is_hidden(name: str) -> bool:
    """Tell whether a file or folder is hidden, or is the system's own."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def suffix_of(name: str) -> str:
    """Return a name's suffix in lower case, without the dot."""
    _, dot, suffix = name.rpartition(".")
    return suffix.lower() if dot and "/" not in suffix else ""


def read_head(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(HEAD_BYTES)
