import numpy as np
import pytest

from mcdcli.inputs.images.decoding import UnreadableError, open_picture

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
