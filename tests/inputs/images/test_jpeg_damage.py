import io

import imagecodecs
import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageFile

from mcdcli.errors import UnreadableError
from mcdcli.inputs.images.decoder import decoded, open_picture, plain_jpeg
from mcdcli.settings import Settings
from tests.inputs.images.jpeg_files import CODINGS, END, damaged, jpeg, scans_of, without


def is_refused(data):
    """Tell whether it is refused whole; and require the same at a reduced scale, and on the way to another decoder."""
    refusals = []
    for at_least in (0, 1):
        try:
            open_picture(data, at_least=at_least)
        except UnreadableError as error:
            assert not error.transient and plain_jpeg(data, Settings(), ["L", "RGB"]) is None
            refusals.append(error)
    assert len(refusals) != 1
    return bool(refusals)


def assert_read_as_by_pillow(data):
    with decoded(data, Settings()) as found:
        expected = Image.open(io.BytesIO(data))
        assert found.picture.tobytes() == expected.convert(found.picture.mode).tobytes()
    if plain := plain_jpeg(data, Settings(), ["L", "RGB"]):
        assert Image.open(io.BytesIO(plain.data)).tobytes() == expected.tobytes()


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("lenient", [False, True])
def test_damage_is_refused_whatever_the_caller_told_pillow(coding, lenient, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    assert [name for name, data in damaged(coding).items() if not is_refused(data)] == []


def test_a_progressive_file_needs_every_scan_and_no_stray_marker():
    data, files = jpeg(progressive=True), damaged("progressive")
    assert len(scans_of(data)) == 10
    assert all(is_refused(data[:start] + data[end:]) for start, end in scans_of(data))
    assert all(is_refused(each) for name, each in files.items() if name.startswith(("cut", "stray")))


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_the_loss_of_the_last_few_blocks_is_seen(mode):
    assert is_refused(jpeg(mode)[:-300] + END)


def test_a_lost_restart_marker_is_seen():
    assert is_refused(jpeg(**CODINGS["restarts"]).replace(b"\xff\xd3", b"", 1))


def test_a_first_picture_that_was_cut_is_refused_among_others():
    data = jpeg(format="MPO", save_all=True, append_images=[Image.new("RGB", (31, 24))])
    assert_read_as_by_pillow(data)
    assert is_refused(data[:9000] + b"\xff" * 2000 + b"\0" + data[11001:])


@pytest.mark.parametrize("coding", CODINGS)
def test_whole_files_of_any_size_are_read_as_pillow_reads_them(coding):
    for mode in ("L", "RGB", "CMYK"):
        for size in [(1, 1), (7, 9), (16, 16), (17, 33), (200, 3), (97, 130)]:
            assert_read_as_by_pillow(jpeg(mode, size, **CODINGS[coding]))
    for colour in ("black", "grey"):  # optimised, these are nothing but zeros
        Image.new("RGB", (600, 600), colour).save(file := io.BytesIO(), "JPEG", **CODINGS[coding])
        assert_read_as_by_pillow(file.getvalue())


@pytest.mark.parametrize("extra", [b"", b"left over"])
def test_the_check_for_another_decoder_draws_the_same_line(extra):
    data = jpeg(size=(40, 64))
    files = [data[: -2 - count] + extra * count + END for count in range(0, 200, 5)]
    taken = [plain_jpeg(each, Settings(), ["RGB"]) is not None for each in files]
    assert taken == [not is_refused(each) for each in files] and taken[0] and not taken[-1]


def test_what_cameras_add_or_leave_out_is_no_damage():
    data = jpeg(subsampling=1)
    height = data.index(b"\xff\xc0") + 5
    thumbnail = jpeg(size=(16, 12))
    for each in (
        data + b"a film\xff\xd8\xff\xda" + bytes(5000),
        data[:-2] + bytes(9000) + END,
        data[:-2] + b"\xff" * 9000 + END,
        data[:-2] + b"left over" * 9 + END,
        data[:-2] + b"\xff\xfe\0\4hi" + END,
        data.replace(b"\xff\xdb", b"stray\xff\xff\xdb", 1),
        data[:2] + b"\xff\xe5" + (len(thumbnail) + 2).to_bytes(2) + thumbnail + data[2:],
        data[:height] + (232).to_bytes(2) + data[height + 2 :],  # a row of blocks more than it needs
        without(data, b"\xff\xc4"),  # as from a webcam
    ):
        assert_read_as_by_pillow(each)


@pytest.mark.parametrize("coding", ["baseline", "optimised", "restarts"])
def test_whole_codes_give_their_picture_however_they_are_closed(coding):
    data = jpeg(**CODINGS[coding])
    restarts = [bytes([255, number]) + END for number in range(0xD0, 0xD8)]
    for ending in (b"", b"\xff" * 700, data, bytes(600) + b"\xff\xfe\0\4hi\0\0" + END, *restarts):
        assert open_picture(data[:-2] + ending).tobytes() == open_picture(data).tobytes()
        assert plain_jpeg(data[:-2] + ending, Settings(), ["RGB"])


@pytest.mark.parametrize("coding", ["baseline", "optimised"])
def test_what_follows_a_cut_is_not_taken_for_the_rest(coding):
    data = jpeg(**CODINGS[coding])
    for rest in (bytes(9000), bytes(9000) + data, b"minutes of a meeting " * 50):
        assert is_refused(data[:-400] + rest)


def test_zeros_between_scans_are_no_damage():
    assert_read_as_by_pillow(jpeg(progressive=True).replace(b"\xff\xda", b"\0\0\xff\xda"))


def test_a_loss_between_two_restart_markers_is_seen():
    data = jpeg(restart_marker_rows=1)
    at = data.index(b"\xff\xd3") + 100
    assert b"\xff\xd4" not in data[at : at + 512]
    assert is_refused(data[:at] + data[at + 512 :]) and is_refused(data[:at] + bytes(512) + data[at + 512 :])


def test_a_progressive_file_that_was_cut_in_its_last_scan_is_refused():
    assert is_refused(jpeg(progressive=True)[:-900] + END)


def test_less_than_a_row_of_blocks_too_many_is_seen():
    data = jpeg()
    assert is_refused(data[:9512] + data[9000:])


def test_zeros_that_were_made_into_blocks_are_no_padding():
    assert is_refused(jpeg()[:-2000] + bytes(9000) + END)


@pytest.mark.parametrize("options", [{}, {"mode": "L"}, {"progressive": True}, {"subsampling": 1}])
def test_padding_does_not_hide_the_loss_of_the_last_restart_interval(options):
    data = jpeg(size=(311, 243), restart_marker_rows=1, **options)
    last = max(data.rfind(bytes([255, number])) for number in range(0xD0, 0xD8))
    assert_read_as_by_pillow(data[:-2] + bytes(900) + END)
    assert is_refused(data[:last] + bytes(900) + END)


def test_a_harmless_warning_hides_no_damage():
    data = jpeg()
    for each in (
        data.replace(b"JFIF\0\1", b"JFIF\0\2", 1),
        data.replace(b"\xff\xdb", b"stray\xff\xdb", 1),
        data.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\0\0\0", 1),
    ):
        assert_read_as_by_pillow(each)
        assert is_refused(each[:9000] + each[9512:])
    webcam = jpeg(restart_marker_rows=1).replace(b"\xff\xd1", b"\0" * 8 + b"\xff\xd1", 1)
    assert_read_as_by_pillow(webcam)
    assert is_refused(webcam.replace(b"\xff\xd3", b"", 1))


def test_a_rare_sampling_is_read_unless_it_was_cut():
    # Pillow writes no such file. These 30 blocks share their tables, and so make six groups of 3 + 1 + 1.
    data = jpeg(size=(40, 16), keep_rgb=True).replace(b"\0\x28\x03R\x11", b"\0\x48\x03R\x31", 1)
    with pytest.raises(ValueError, match="subsampling"):
        simplejpeg.decode_jpeg(data)
    assert_read_as_by_pillow(data)
    assert all(is_refused(data[:-200] + rest) for rest in (b"", bytes(200), data))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"mode": "L"}, {"mode": "CMYK"}])
def test_a_reduced_picture_is_pillows(options):
    for at_least in (120, 60, 30):
        for ending in (END, b"left over" * 3 + END):
            expected = Image.open(io.BytesIO(data := jpeg(size=(311, 243), **options)[:-2] + ending))
            expected.draft(None, (at_least, at_least))
            found = open_picture(data, at_least=at_least)
            assert found.height < 243 and found.tobytes() == expected.convert(found.mode).tobytes()


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_lossless_file_is_never_reduced(mode):
    levels = np.asarray(Image.open(io.BytesIO(jpeg(mode))))
    data = imagecodecs.jpeg8_encode(levels, lossless=True)
    for each in (data, data.replace(b"\xff\xc4", b"stray\xff\xc4", 1)):
        np.testing.assert_array_equal(open_picture(each, at_least=1), levels)
    assert is_refused(data[:9000] + END)


@pytest.mark.parametrize("format", ["JPEG", "MPO"])
def test_a_picture_that_the_caller_has_only_opened_is_checked(format):
    data = jpeg(format=format, save_all=format == "MPO", append_images=[Image.new("RGB", (31, 24))])
    with pytest.raises(UnreadableError, match="damaged"):
        open_picture(Image.open(io.BytesIO(data[:9000] + bytes(4096) + data[13096:])))


@pytest.mark.parametrize("lenient", [False, True])
def test_no_change_to_a_header_is_taken_for_a_bug_or_reaches_only_another_decoder(lenient, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    assert is_refused(jpeg(progressive=True).replace(b"\xff\xc4", b"\xff\xe5", 1))  # no table for a scan
    data, random = jpeg(size=(24, 16)), np.random.default_rng(0)
    refused = 0
    for at in range(2, data.index(b"\xff\xda") + 14, 2):
        refused += is_refused(data[:at] + random.bytes(1) + data[at + 1 :])
    assert 10 < refused < 300
