import numpy as np
import pytest

from mcdcli.inputs.images.decoder import UnreadableError, open_picture
from tests.inputs.reading import read

pydicom = pytest.importorskip("pydicom")

STORED = np.array([[0, 900, 1000], [1064, 1200, 4095]], np.uint16)
WINDOW = {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": [40, 500], "WindowWidth": [400, 2000]}
WINDOWED = [[0, 23, 87], [128, 215, 255]]


def saved(path, values, kind="MONOCHROME2", bits=12, **tags):
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(values, kind, bits)
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.update(tags)
    dataset.save_as(path, enforce_file_format=True)
    return path


def shown(*details, **tags):
    return np.asarray(open_picture(saved(*details, **tags)))


def test_rescale_then_the_first_window(tmp_path):
    assert shown(tmp_path / "a", STORED, **WINDOW).tolist() == WINDOWED


def test_monochrome1_is_inverted_once(tmp_path):
    for tags in (WINDOW, WINDOW | {"PresentationLUTShape": "INVERSE"}):
        assert (255 - shown(tmp_path / "a", STORED, "MONOCHROME1", **tags)).tolist() == WINDOWED


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_windows_equal_pydicoms(tmp_path, function):
    values = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    path = saved(tmp_path / "a", values, WindowCenter=1500, WindowWidth=300, VOILUTFunction=function)
    expected = pydicom.pixels.apply_windowing(values, pydicom.dcmread(path)) / 4095 * 255
    assert np.abs(np.asarray(open_picture(path)) - expected).max() <= 0.5001


def test_with_no_window_the_pictures_own_range_is_shown(tmp_path):
    values = np.array([[-2000, -1000, -800, 0]], np.int16)
    assert shown(tmp_path / "a", values, bits=16, PixelPaddingValue=-2000).tolist() == [[0, 0, 51, 255]]
    assert shown(tmp_path / "a", np.array([[10, 20]], np.uint8), bits=8).tolist() == [[10, 20]]


def test_an_enhanced_files_window_is_found(tmp_path):
    rescale, view, group = (pydicom.Dataset() for _ in range(3))
    rescale.update({key: value for key, value in WINDOW.items() if key.startswith("Rescale")})
    view.update({key: value for key, value in WINDOW.items() if key.startswith("Window")})
    group.PixelValueTransformationSequence, group.FrameVOILUTSequence = [rescale], [view]
    frames = np.stack([STORED, STORED * 0])
    assert shown(tmp_path / "a", frames, SharedFunctionalGroupsSequence=[group]).tolist() == WINDOWED


def test_ybr_becomes_rgb(tmp_path):
    red = np.array([[[76, 85, 255]] * 2] * 2, np.uint8)
    assert np.abs(shown(tmp_path / "a", red, "YBR_FULL", 8)[0, 0] - np.array([255, 0, 0])).max() <= 1


def test_a_file_without_its_preamble_is_read(tmp_path):
    data = saved(tmp_path / "a", STORED, **WINDOW).read_bytes()
    (tmp_path / "old.dcm").write_bytes(data[132:])
    assert np.asarray(open_picture(tmp_path / "old.dcm")).tolist() == WINDOWED


@pytest.mark.parametrize("kept", [140, 400, -4])
def test_a_truncated_file_is_unreadable(tmp_path, kept):
    path = saved(tmp_path / "a", STORED)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UnreadableError):
        open_picture(path)


@pytest.mark.parametrize("sequence", ["VOILUTSequence", "ModalityLUTSequence"])
@pytest.mark.parametrize("entry", ["u1", "<u2"])
def test_a_long_table_of_8_bit_entries(tmp_path, sequence, entry):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, 8])
    table.add_new("LUTData", "OW", (np.arange(4096) // 16).astype(entry).tobytes())
    assert shown(tmp_path / "a", STORED, **{sequence: [table]}).tolist() == (STORED // 16).tolist()


@pytest.mark.parametrize(("stated", "white"), [(16, 255), (16, 4095), (8, 4095), (12, 4095)])
def test_a_table_that_states_the_wrong_depth(tmp_path, stated, white):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, stated])
    table.add_new("LUTData", "OW", np.rint(np.arange(4096) / 4095 * white).astype("<u2").tobytes())
    assert np.abs(shown(tmp_path / "a", STORED, VOILUTSequence=[table]) - STORED / 4095 * 255).max() <= 0.51


def test_a_long_palette_of_8_bit_colours(tmp_path):
    dataset = pydicom.dcmread(saved(tmp_path / "a", STORED, "PALETTE COLOR"))
    for colour, divisor in (("Red", 16), ("Green", 32), ("Blue", 64)):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [4096, 0, 8])
        entries = (np.arange(4096) // divisor).astype("u1")
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.tobytes())
    dataset.save_as(tmp_path / "a")
    np.testing.assert_array_equal(open_picture(tmp_path / "a"), STORED[..., None] // [16, 32, 64])


def test_twelve_bit_colour_in_sixteen_is_referred(tmp_path):
    colour = np.dstack([STORED] * 3)
    assert (
        "--levels"
        in read(saved(tmp_path / "a", colour, "RGB", 16), (3, 2, 3), pixels="unit", layout="nchw").findings[0]
    )


@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (None, None), (1, None)])
def test_an_identity_or_empty_rescale_changes_nothing(tmp_path, slope, intercept):
    values, tags = np.array([[100, 150]], np.uint8), {"RescaleSlope": slope, "RescaleIntercept": intercept}
    assert shown(tmp_path / "a", values, bits=8, **tags).tolist() == [[100, 150]]


@pytest.mark.parametrize("ends", [(-2000, -1500), (-1500, -2000)])
def test_a_range_of_padding_does_not_set_the_scale(tmp_path, ends):
    values = np.array([[-2000, -1700, -1500, -1000, -800, 0]], np.int16)
    tags = {"PixelPaddingValue": ends[0], "PixelPaddingRangeLimit": ends[1]}
    assert shown(tmp_path / "a", values, bits=16, **tags).tolist() == [[0, 0, 0, 0, 51, 255]]


def test_levels_replace_the_window(tmp_path):
    found = read(
        saved(tmp_path / "a", STORED, "MONOCHROME1", **WINDOW), (2, 3), pixels="unit", levels="0,4095"
    )
    np.testing.assert_allclose(found.x[0], 1 - STORED / 4095, atol=1e-6)


@pytest.mark.parametrize(
    ("syntax", "package"),
    [
        ("HTJ2KLossless", "pylibjpeg-openjpeg"),
        ("JPEGExtended12Bit", "pylibjpeg-libjpeg"),
        ("JPEGLSLossless", "python-gdcm"),
    ],
)
def test_a_missing_decoder_is_named_and_tried_again(tmp_path, syntax, package):
    dataset = pydicom.dcmread(saved(tmp_path / "a", STORED))
    dataset.file_meta.TransferSyntaxUID = syntax = getattr(pydicom.uid, syntax)
    if set(pydicom.pixels.get_decoder(syntax).available_plugins) - {"pillow"}:
        pytest.skip("a decoder is installed")
    dataset.PixelData = pydicom.encaps.encapsulate([bytes(16)])
    dataset.save_as(tmp_path / "a")
    with pytest.raises(UnreadableError, match=package) as raised:
        open_picture(tmp_path / "a")
    assert raised.value.transient


def test_a_folder_passes_over_no_old_file_and_no_picture_that_cannot_be_read(tmp_path):
    old = pydicom.dcmread(saved(tmp_path / "new", STORED, **WINDOW))
    old.preamble, old.file_meta = None, pydicom.dataset.FileMetaDataset()
    old.save_as(tmp_path / "1.2.840.7", implicit_vr=True)
    (tmp_path / "scan.czi").write_bytes(b"ZISRAWFILE")
    (tmp_path / "notes.txt").write_text("seen")
    found = read(tmp_path, (2, 3), pixels="raw")
    assert (found.ids, list(found.faults)) == (["1.2.840.7", "new", "scan.czi"], [2])
    assert found.x.tolist() == [WINDOWED] * 2
