"""--fast-decode on CUDA. torchvision's decoder for the CPU stands in for nvJPEG."""

import io
import shutil

import imagecodecs
import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import mcdcli
from mcdcli.inputs.images import cuda_jpegs
from mcdcli.inputs.images.source import image_shard
from mcdcli.inputs.source import Opening
from mcdcli.settings import Settings
from mcdcli.types import BLANK_SPAN, InputFile, InputSpec
from tests.inputs.images.jpeg_files import CODINGS, damaged, jpeg, without
from tests.scenes import DIGITS, IMAGES


@pytest.fixture(params=["stand-in", "cuda"])
def decoded(request, monkeypatch):
    """How many JPEGs each call of the decoder got."""
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")
        monkeypatch.setattr(cuda_jpegs, "device_for", lambda asked: "cpu")
    elif not torch.cuda.is_available():
        pytest.skip("this machine has no cuda device")
    else:
        request.getfixturevalue("any_device")
    cuda_jpegs._check_decoder(cuda_jpegs.device_for("cuda"))
    counts, usual = [], torchvision.io.decode_jpeg

    def counted(data, *rest):
        counts.append(len(data))
        return [each.contiguous() for each in usual(data, *rest)]  # nvJPEG's come plane by plane

    monkeypatch.setattr(torchvision.io, "decode_jpeg", counted)
    yield counts
    cuda_jpegs._check_decoder.cache_clear()


def photograph(path, mode="RGB", orientation=1, size=(310, 240), **options):
    noise = np.random.default_rng(orientation).integers(0, 256, (12, 15, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC).convert(mode).save(
        path, exif=exif, **options
    )
    return InputFile(path.name, str(path))


def loaded(files, shape=(3, 48, 64), **settings):
    opening = Opening([], [InputSpec(shape)], Settings(pixels="raw", **settings), greys=True)
    return image_shard(files, opening).load()


@pytest.mark.parametrize(
    "settings",
    [{}, {"resize": "crop", "resize_to": 70, "interpolation": "bicubic"}, {"resize": "pad", "no_exif": True}],
)
def test_pictures_are_pillows_in_every_orientation(decoded, settings, tmp_path):
    files = [photograph(tmp_path / f"{turn}.jpg", orientation=turn) for turn in range(1, 9)]
    files += [
        photograph(tmp_path / "grey.jpg", "L"),
        photograph(tmp_path / "small.jpg", size=(30, 20)),
        files[0],
    ]
    ours, theirs = loaded(files, device="cuda", fast_decode=True, **settings), loaded(files, **settings)
    assert sum(decoded) == len(files) and max(decoded) > 1
    slack = 1 if cuda_jpegs.device_for("cuda") == "cuda" else 0.05  # nvJPEG fills in colours another way
    assert np.abs(ours.x.arrays[0] - theirs.x.arrays[0]).mean() < slack
    np.testing.assert_array_equal(ours.placements, theirs.placements)
    np.testing.assert_array_equal(ours.orientations, theirs.orientations)
    for found, expected in zip(ours.greys, theirs.greys, strict=True):
        assert np.abs(found.astype(int) - expected).mean() < 1


def test_other_files_are_left_to_pillow(decoded, tmp_path):
    files = [photograph(tmp_path / name) for name in ("cut.jpg", "zeros.jpg", "plain.png")]
    files += [photograph(tmp_path / "cmyk.jpg", "CMYK"), photograph(tmp_path / "rgb.jpg", keep_rgb=True)]
    files += [InputFile("gone.jpg", str(tmp_path / "gone.jpg"))]
    data = (tmp_path / "cut.jpg").read_bytes()
    (tmp_path / "cut.jpg").write_bytes(data[:3000])
    (tmp_path / "zeros.jpg").write_bytes(data[:3000] + bytes(5000))
    ours, theirs = (loaded(files, device=each, fast_decode=True) for each in ("cuda", "cpu"))
    assert not decoded and ours.faults == theirs.faults and sorted(ours.faults) == [0, 1, 5]
    np.testing.assert_array_equal(ours.x.arrays[0], theirs.x.arrays[0])


def test_a_picture_that_shrinks_to_one_column_keeps_its_rows(decoded, tmp_path):
    files = [photograph(tmp_path / "a.jpg", size=(7, 300))]
    ours, theirs = (loaded(files, device=each, fast_decode=True, resize="pad") for each in ("cuda", "cpu"))
    np.testing.assert_array_equal(ours.pictures, theirs.pictures)


def in_memory(files):
    return [InputFile(name, name, content=data) for name, data in files.items()]


@pytest.mark.parametrize("coding", CODINGS)
def test_a_damaged_file_has_the_same_fault_and_never_reaches_the_decoder(coding, decoded):
    files = in_memory(damaged(coding))
    ours, theirs = (loaded(files, device=each, fast_decode=True) for each in ("cuda", "cpu"))
    assert not decoded and ours.faults == theirs.faults and len(ours.faults) > 6


def test_only_kinds_that_all_decoders_read_alike_reach_it(decoded):
    data, levels = jpeg(), np.asarray(Image.radial_gradient("L").convert("RGB"))

    def adobe(transform):
        return (
            data[:2]
            + b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0"
            + bytes([transform])
            + without(data, b"\xff\xe0")[2:]
        )

    plain = {name: jpeg(**CODINGS[name]) for name in ("optimised", "restarts")} | {
        "4:2:2": jpeg(subsampling=1),
        "profile": jpeg(icc_profile=bytes(3000)),
        "trailer": data + b"a film",
        "adobe": adobe(1),
    }
    others = {
        "progressive": jpeg(progressive=True),
        "adobe rgb": adobe(0),
        "no coefficients named": data.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\0\0\0", 1),
        "no tables": without(data, b"\xff\xc4"),
        "wide tables": jpeg(qtables=[[300] * 64] * 2, quality=-1),
        "two pictures": jpeg(format="MPO", save_all=True, append_images=[Image.new("RGB", (310, 240))]),
        "12 bits": imagecodecs.jpeg8_encode(levels.astype(np.uint16), bitspersample=12),
        "lossless": imagecodecs.jpeg8_encode(levels, lossless=True),
        **{each: imagecodecs.jpeg8_encode(levels, subsampling=each) for each in ("411", "440")},
    }
    ours, theirs = (loaded(in_memory(others), device=each, fast_decode=True) for each in ("cuda", "cpu"))
    assert not decoded and (ours.faults, ours.findings) == (theirs.faults, theirs.findings)
    np.testing.assert_array_equal(ours.x.arrays[0], theirs.x.arrays[0])
    ours, theirs = loaded(in_memory(plain), device="cuda", fast_decode=True), loaded(in_memory(plain))
    assert sum(decoded) == len(plain) and np.abs(ours.pictures - theirs.pictures.astype(int)).mean() < 2


@pytest.mark.parametrize("settings", [{}, {"resize": "crop", "resize_to": 256}, {"resize": "pad"}])
@pytest.mark.parametrize(("channels", "count"), [(1, 2), (3, 4)])
def test_grey_and_blank_files_keep_their_places_among_others(decoded, settings, channels, count):
    Image.new("RGB", (400, 300), "brown").save(blank := io.BytesIO(), "JPEG")
    Image.new("L", (400, 300), 90).save(grey_blank := io.BytesIO(), "JPEG")
    files = {"cut": jpeg()[:3000], "colour": jpeg(), "png": jpeg(format="PNG"), "grey": jpeg("L", (401, 300))}
    files = in_memory(files | {"blank": blank.getvalue(), "empty": b"", "grey blank": grey_blank.getvalue()})
    shape = (channels, 224, 224)
    ours, theirs = (
        loaded(files, shape, device="cuda", fast_decode=True, **settings),
        loaded(files, shape, **settings),
    )
    assert sum(decoded) == count and list(ours.faults) == [0, 5]
    assert np.abs(ours.pictures - theirs.pictures.astype(int)).mean(axis=(1, 2, 3)).max() < 2
    assert (np.ptp(ours.extremes, axis=1) <= BLANK_SPAN).tolist() == [False, False, False, True, True]
    for found, expected in zip(ours.greys, theirs.greys, strict=True):
        assert np.abs(found.astype(int) - expected).mean() < 1


@pytest.mark.parametrize("cause", ["CUDA out of memory. Tried to allocate", "Failed to decode batch: 5"])
def test_a_lack_of_memory_splits_a_group_and_never_changes_the_decoder(cause, decoded, monkeypatch):
    files, usual = in_memory(dict.fromkeys("abcd", jpeg())), torchvision.io.decode_jpeg
    expected, room = loaded(files, device="cuda", fast_decode=True).pictures, 2 * len(jpeg())

    def cramped(data, *rest):
        if sum(map(len, data)) > room:
            raise RuntimeError(f"Error while decoding JPEG images: {cause}")
        return usual(data, *rest)

    monkeypatch.setattr(torchvision.io, "decode_jpeg", cramped)
    np.testing.assert_array_equal(loaded(files, device="cuda", fast_decode=True).pictures, expected)
    assert decoded == [4, 2, 2]
    room //= 3
    with pytest.raises(mcdcli.McdcliError, match="too little free memory"):
        loaded(files, device="cuda", fast_decode=True)


def test_a_file_that_the_decoder_refuses_does_not_take_its_neighbours_along(decoded, tmp_path, monkeypatch):
    files = [photograph(tmp_path / f"{quality}.jpg", quality=quality) for quality in (70, 80, 90)]
    expected, usual = loaded(files, device="cuda", fast_decode=True).x.arrays[0], torchvision.io.decode_jpeg

    def choosy(data, *rest):
        if any(each.numpy().tobytes().endswith((tmp_path / "80.jpg").read_bytes()[-99:]) for each in data):
            raise RuntimeError("nvjpegDecode failed")
        return usual(data, *rest)

    monkeypatch.setattr(torchvision.io, "decode_jpeg", choosy)
    expected[1] = loaded(files, fast_decode=True).x.arrays[0][1]
    np.testing.assert_array_equal(loaded(files, device="cuda", fast_decode=True).x.arrays[0], expected)


def test_a_faulty_decoder_is_refused(decoded, tmp_path, monkeypatch):
    cuda_jpegs._check_decoder.cache_clear()
    usual = torchvision.io.decode_jpeg
    monkeypatch.setattr(
        torchvision.io, "decode_jpeg", lambda *given: [each.flip(0) for each in usual(*given)]
    )
    with pytest.raises(mcdcli.McdcliError, match="otherwise than in Pillow"):
        loaded([photograph(tmp_path / "a.jpg")], device="cuda", fast_decode=True)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for file in IMAGES.glob("*.png"):
        Image.open(file).resize((112, 112)).save(tmp_path / "in" / f"{file.stem}.jpg")
    return tmp_path / "in"


def test_a_policy_holds_which_decoder(decoded, folder, tmp_path, cli):
    for device in ("cuda", "cpu"):
        flags = "--refer-rate", "0.9", "--fast-decode", "--device", device, "-o", tmp_path / f"{device}.toml"
        assert cli("calibrate", DIGITS, folder, *flags).exit_code == 0

    def scored(policy, device):
        decoded.clear()
        return cli("score", DIGITS, folder, "--config", tmp_path / f"{policy}.toml", "--device", device)

    assert scored("cuda", "auto").exit_code == 0 and sum(decoded) == 10
    assert scored("cpu", "cuda").exit_code == 0 and not decoded
    refused = scored("cuda", "cpu")
    assert refused.exit_code == 2 and "decoded on CUDA" in refused.stderr


def test_under_auto_the_decoder_does_not_hang_on_the_amount_of_work(decoded, any_work, folder, cli):
    assert "ran on torch" in cli("score", DIGITS, folder, "--fast-decode").stderr and not decoded


@pytest.mark.parametrize(("first", "later", "count"), [("cpu", "cuda", 0), ("cuda", "auto", 1)])
def test_an_incremental_output_keeps_its_decoder(first, later, count, decoded, folder, tmp_path, cli):
    flags = (
        "score",
        DIGITS,
        folder,
        "--fast-decode",
        "--incremental",
        "--settle",
        "0",
        "-o",
        tmp_path / "r.csv",
    )
    assert cli(*flags, "--device", first).exit_code == 0
    decoded.clear()
    shutil.copy(next(folder.iterdir()), folder / "new.jpg")
    result = cli(*flags, "--device", later)
    assert (result.exit_code, sum(decoded)) == (0, count), result.stderr


def test_a_shards_files_are_not_all_held_at_once(decoded, tmp_path, monkeypatch):
    files = [photograph(tmp_path / "a.jpg")] * 5
    expected = loaded(files, device="cuda", fast_decode=True).x.arrays[0]
    monkeypatch.setattr(cuda_jpegs, "_HELD_BYTES", 1.5 * (tmp_path / "a.jpg").stat().st_size)
    np.testing.assert_array_equal(loaded(files, device="cuda", fast_decode=True).x.arrays[0], expected)
    assert decoded == [5, 2, 2, 1]


def test_a_decoder_that_breaks_down_is_not_replaced_in_silence(decoded, tmp_path, monkeypatch):
    def broken(*given):
        raise RuntimeError("Failed to decode: 5")

    monkeypatch.setattr(torchvision.io, "decode_jpeg", broken)
    with pytest.raises(mcdcli.McdcliError, match=r"cannot decode JPEGs.*Failed to decode"):
        loaded([photograph(tmp_path / "a.jpg")], device="cuda", fast_decode=True)
