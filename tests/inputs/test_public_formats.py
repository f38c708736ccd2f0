"""Files that other people's software wrote."""

import csv
import io

import numpy as np
import pytest
from PIL import Image

from mcdcli.inputs.images.decoder import UnreadableError, open_picture
from tests.inputs.reading import read


@pytest.fixture(scope="module")
def formats(shared_data):
    pytest.importorskip("pydicom")
    pytest.importorskip("pillow_heif")
    return shared_data / "formats"


def gap(one, other):
    one, other = (np.asarray(open_picture(path).convert("RGB"), float) for path in (one, other))
    return np.abs(one - other).mean()


def test_every_file_is_read_upright_with_its_frames_counted(formats):
    with (formats / "manifest.csv").open() as file:
        manifest = {row["path"]: row for row in csv.DictReader(file)}
    found = read(formats, (3, 16, 16), pixels="unit", fast_decode=True)
    assert found.ids == sorted(manifest) and not found.faults
    for at, row in enumerate(manifest[id] for id in found.ids):
        if row["frames"]:
            assert (f"first of {row['frames']} frames" in found.notes.get(at, "")) == (row["frames"] != "1")
            size = (int(row["width"]), int(row["height"]))
            turned = row["exif_orientation"] >= "5" and row["format"] != "TIFF"  # those are listed upright
            assert open_picture(formats / row["path"]).size == (size[::-1] if turned else size), row["path"]


@pytest.mark.parametrize(
    ("pattern", "reference", "noise"),
    [
        *((f"*/hopper{end}", "bmp/hopper.bmp", 8) for end in (".*", "_[bjlr]*", "_orientation_6.webp")),
        ("*/*cmyk*", "jpeg/pil_sample_rgb.jpg", 8),
        ("bmp/rgb*", "bmp/rgb24.bmp", 3),
        ("bmp/pal8*", "bmp/pal8.bmp", 0),
        ("tiff/g4_orientation_*", "tiff/g4_orientation_1.tif", 1),
        ("tiff/16bit.*", "tiff/16bit.cropped.tif", 0),
        ("tiff/tiff_16bit_RGB[._]*", "tiff/tiff_16bit_RGB_target.png", 0),
        ("dicom/MR_small*", "dicom/MR_small.dcm", 0),
        ("dicom/SC_*", "dicom/SC_rgb_rle_2frame.dcm", 4),
        ("heic/RGB_10_*", "png16/RGB_16__128x128.png", 2),
        ("pngsuite/tb??[23]*", "pngsuite/tbbn3p08.png", 1),
        ("pngsuite/tb??0*", "pngsuite/tbwn0g16.png", 4),
    ],
)
def test_one_picture_in_many_formats_reads_alike(formats, pattern, reference, noise):
    gaps = {path.name: gap(path, formats / reference) for path in formats.glob(pattern)}
    assert set(gaps) - {reference.partition("/")[2]} and max(gaps.values()) <= noise, gaps


def test_no_truncated_file_gives_another_picture(formats, tmp_path):
    paths = [
        path for kind in ("avif", "dicom", "heic", "jpeg", "webp") for path in (formats / kind).iterdir()
    ]
    refused = 0
    for path in (path for path in paths if path.suffix not in ("", ".txt", ".pydicom-data")):
        (tmp_path / "cut").write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
        try:
            assert not gap(tmp_path / "cut", path), path.name  # the first of several frames may be whole
        except UnreadableError:
            refused += 1
    assert refused >= 30


def test_interlaced_pngs_equal_plain_ones(formats):
    pairs = [(path, path.with_name("basn" + path.name[4:])) for path in formats.glob("pngsuite/basi*")]
    assert len(pairs) == 15 and not any(gap(*pair) for pair in pairs)


def test_sixteen_bit_grey_keeps_its_gradient(formats):
    path = formats / "pngsuite" / "basn0g16.png"
    assert np.abs(np.asarray(open_picture(path)) - np.asarray(Image.open(path)) / 257).max() <= 0.5


@pytest.mark.parametrize("name", ["Landscape", "Portrait"])
def test_the_eight_orientations_get_one_score(formats, samples, cli, name):
    def means(*flags):
        model = samples / "digits" / "digits.onnx"
        result = cli(
            "score", model, formats / "exif", "--include", f"{name}_[1-8].jpg", "--per-class", *flags
        )
        rows = list(csv.DictReader(io.StringIO(result.stdout)))
        assert len(rows) == 8
        return np.array([[float(row[f"mean_{digit}"]) for digit in range(10)] for row in rows])

    # Each file also has its own number drawn in the middle.
    assert np.ptp(means(), axis=0).max() < 0.03
    assert np.ptp(means("--no-exif"), axis=0).max() > 0.1
