"""--fast-decode on CUDA. torchvision's decoder for the CPU stands in for nvJPEG."""

import shutil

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
from mcdcli.types import InputFile, InputSpec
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
    monkeypatch.setattr(
        torchvision.io, "decode_jpeg", lambda data, *rest: counts.append(len(data)) or usual(data, *rest)
    )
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


def loaded(files, **settings):
    opening = Opening([], [InputSpec((3, 48, 64))], Settings(pixels="raw", **settings), greys=True)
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


def test_a_file_that_the_decoder_refuses_does_not_take_its_neighbours_along(decoded, tmp_path, monkeypatch):
    files = [photograph(tmp_path / f"{quality}.jpg", quality=quality) for quality in (70, 80, 90)]
    expected, usual = loaded(files, device="cuda", fast_decode=True).x.arrays[0], torchvision.io.decode_jpeg

    def choosy(data, *rest):
        if (tmp_path / "80.jpg").stat().st_size in map(len, data):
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
    monkeypatch.setattr(cuda_jpegs, "_HELD_BYTES", 2 * (tmp_path / "a.jpg").stat().st_size)
    np.testing.assert_array_equal(loaded(files, device="cuda", fast_decode=True).x.arrays[0], expected)
    assert decoded == [5, 2, 2, 1]


def test_a_decoder_that_breaks_down_is_not_replaced_in_silence(decoded, tmp_path, monkeypatch):
    def broken(*given):
        raise RuntimeError("Failed to decode: 5")

    monkeypatch.setattr(torchvision.io, "decode_jpeg", broken)
    with pytest.raises(mcdcli.McdcliError, match=r"cannot decode JPEGs.*Failed to decode"):
        loaded([photograph(tmp_path / "a.jpg")], device="cuda", fast_decode=True)
