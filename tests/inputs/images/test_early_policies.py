"""A policy of format 1 rests on figures from before some files were read rightly."""

import numpy as np
import pytest

from mcdcli.errors import McdcliWarning
from mcdcli.inputs.kinds import open_source
from mcdcli.inputs.source import Opening
from mcdcli.records import InputSpec
from mcdcli.settings import Settings
from mcdcli.settings.policy import parse_policy
from tests.inputs.images.test_dicom import STORED, WINDOW, pydicom, saved

pytestmark = pytest.mark.filterwarnings("error::mcdcli.McdcliWarning")

BYTES = (STORED // 32).astype(np.uint8)
SIGNED = np.array([[-2000, -1700, -1500], [-1000, -800, 0]], np.int16)
IDENTITY = {"RescaleSlope": 1, "RescaleIntercept": 0}


def table(stated, white):
    found = pydicom.Dataset()
    found.add_new("LUTDescriptor", "US", [4096, 0, stated])
    found.add_new("LUTData", "OW", np.rint(np.arange(4096) / 4095 * white).astype("<u2").tobytes())
    return [found]


def assert_questioned(path, misread):
    def notes(version):
        policy = parse_policy({"format": version, "model-hashes": ["any"], "mask-version": 1}, path)
        settings = Settings(pixels="unit", layout="nchw", policy=policy)
        (shard,) = open_source(Opening([str(path)], [InputSpec((1, 2, 3))], settings)).shards(1)
        found = shard.load()
        assert len(found.x) == 1
        return list(found.notes.values())

    assert notes(2) == []
    if misread:
        with pytest.warns(McdcliWarning, match="`mcdcli calibrate` again"):
            assert notes(1) == ["such files were misread when the policy was made; calibrate again"]
    else:
        assert notes(1) == []


DICOMS = [
    (STORED, 12, {"VOILUTSequence": table(8, 255)}, True),
    (STORED, 12, {"ModalityLUTSequence": table(8, 255)}, False),
    (STORED, 12, {"VOILUTSequence": table(16, 4095)}, True),
    (STORED, 12, {"VOILUTSequence": table(12, 4095)}, False),
    (STORED, 12, {"ModalityLUTSequence": table(16, 4095)}, False),
    (STORED, 12, WINDOW, False),
    (STORED, 12, IDENTITY, False),
    (BYTES, 8, IDENTITY, True),
    (BYTES, 8, IDENTITY | {"WindowCenter": 60, "WindowWidth": 100}, False),
    (BYTES, 8, {}, False),
    (BYTES, 8, {"RescaleSlope": 1}, False),
    (BYTES, 8, {"RescaleSlope": 4, "RescaleIntercept": 0, "VOILUTSequence": table(8, 255)}, True),
    (STORED, 12, {"RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 400}, True),
    (STORED, 12, WINDOW | {"RescaleSlope": 0}, True),
    (SIGNED, 16, {"PixelPaddingValue": -2000, "PixelPaddingRangeLimit": -1500}, True),
    (SIGNED, 16, {"PixelPaddingValue": -2000}, False),
]


@pytest.mark.parametrize(("values", "bits", "tags", "misread"), DICOMS)
def test_dicom(tmp_path, values, bits, tags, misread):
    assert_questioned(saved(tmp_path / "a.dcm", values, bits=bits, **tags), misread)


@pytest.mark.parametrize(("values", "bits"), [(STORED, 12), (BYTES, 8)])
def test_a_dicom_palette_of_8_bit_colours(tmp_path, values, bits):
    dataset = pydicom.dcmread(saved(tmp_path / "a.dcm", values, "PALETTE COLOR", bits))
    for colour in ("Red", "Green", "Blue"):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [2**bits, 0, 8])
        entries = (np.arange(2**bits) >> (bits - 8)).astype("u1")
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.tobytes())
    dataset.save_as(tmp_path / "a.dcm")
    assert_questioned(tmp_path / "a.dcm", bits > 8)


def test_deep_colour_with_an_empty_palette_is_read(tmp_path):
    dataset = pydicom.dcmread(saved(tmp_path / "a.dcm", np.dstack([STORED] * 3), "RGB"))
    dataset.add_new("RedPaletteColorLookupTableDescriptor", "US", None)
    dataset.save_as(tmp_path / "a.dcm")
    assert_questioned(tmp_path / "a.dcm", False)


@pytest.mark.parametrize(("white", "values"), [(255, BYTES), (4095, STORED.astype(">u2"))])
@pytest.mark.parametrize(("space", "misread"), [(b"\r\n", True), (b"\n", False)])
def test_pgm(tmp_path, white, values, space, misread):
    (tmp_path / "a.pgm").write_bytes(b"P5 3 2 %d" % white + space + values.tobytes())
    assert_questioned(tmp_path / "a.pgm", misread)
