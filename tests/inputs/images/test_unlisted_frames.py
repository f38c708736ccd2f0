"""Further pictures that a file's list of pages does not show."""

import io

import numpy as np
import pytest
import tifffile

from tests.inputs.images.test_frames import FIRST, SECOND, reason_of, row_of, tiff

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


@pytest.mark.parametrize("options", [{"imagej": True, "metadata": {"axes": "TYXS"}}, {}])
def test_a_colour_stack_with_one_page_for_all_its_frames_is_referred(options):
    tifffile.imwrite(data := io.BytesIO(), np.stack([FIRST, SECOND]), truncate=True, **options)
    stack = row_of(data.getvalue())
    assert stack["detail"] == "the model saw only part of it; first of 2 frames"
    assert stack["mean"] == row_of(FIRST)["mean"]


def test_a_picture_beneath_the_first_page_is_referred_unless_it_is_an_overview():
    first, half = (FIRST, {"subifds": 1}), FIRST.reduce(2)
    assert reason_of(tiff(first, (SECOND, {}))) == "partial"
    assert reason_of(tiff(first, (half, {}))) == ""
    assert reason_of(tiff(first, (half, {"subfiletype": 1}))) == ""


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_stream_of_netpbm_pictures_is_referred(mode):
    def saved(picture):
        picture.convert(mode).save(data := io.BytesIO(), "PPM")
        return data.getvalue()

    first, second = saved(FIRST), saved(SECOND)
    stream = row_of(first + second + first)
    assert stream["detail"] == "the model saw only part of it; first of 3 frames"
    assert stream["mean"] == row_of(first)["mean"]
    assert reason_of(first + first) == reason_of(first + b"\n") == ""
