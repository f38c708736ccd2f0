import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from mcdcli.errors import UsageError
from mcdcli.inputs.encoding.pixels import make_image_encoder
from mcdcli.settings import load_settings
from mcdcli.types import InputSpec
from tests.inputs.reading import read

SIZES = [(53, 37), (37, 53), (20, 20), (9, 70), (101, 100), (24, 16)]
IMAGENET = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for at, (width, height) in enumerate(SIZES):
        picture = Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8))
        picture.convert("L" if at == 1 else "RGB").save(folder / f"{at}.png")
    return folder


def by_torchvision(folder, *steps, mode="RGB"):
    pictures = (Image.open(path).convert(mode) for path in sorted(folder.iterdir()))
    return torch.stack([transforms.Compose(steps)(picture) for picture in pictures]).numpy()


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"])
@pytest.mark.parametrize("how", ["stretch", "crop", "crop from more", "oblong crop", "pad"])
def test_resizing_equals_torchvision_bit_for_bit(folder, how, interpolation):
    mode = transforms.InterpolationMode(interpolation)
    flags, steps = {
        "stretch": ({"size": "16x24"}, [transforms.Resize((16, 24), mode)]),
        "crop": ({"size": 21}, [transforms.Resize(21, mode), transforms.CenterCrop(21)]),
        "crop from more": (
            {"size": 21, "resize_to": 26},
            [transforms.Resize(26, mode), transforms.CenterCrop(21)],
        ),
        "oblong crop": (
            {"size": "16x31", "resize_to": 18},
            [transforms.Resize(18, mode), transforms.CenterCrop((16, 31))],
        ),
        "pad": ({"size": 21}, [v2.Resize(None, mode, max_size=21), transforms.CenterCrop(21)]),
    }[how]
    resize = "crop" if "crop" in how else how
    found = read(
        folder, (3, None, None), pixels="imagenet", resize=resize, interpolation=interpolation, **flags
    )
    np.testing.assert_array_equal(found.x, by_torchvision(folder, *steps, transforms.ToTensor(), IMAGENET))


def test_grey_equals_torchvision(folder):
    steps = [transforms.Resize((8, 8)), transforms.ToTensor(), transforms.Normalize(0.1307, 0.3081)]
    found = read(folder, (1, 8, 8), input_mean=0.1307, input_std=0.3081)
    np.testing.assert_array_equal(found.x, by_torchvision(folder, *steps, mode="L"))


@pytest.mark.parametrize(
    ("spec", "flags", "expected"),
    [
        (InputSpec((3, 8, 8)), {"pixels": "raw"}, lambda v: v),
        (InputSpec((3, 8, 8)), {"pixels": "signed"}, lambda v: v / 127.5 - 1),
        (InputSpec((3, 8, 8), "float64"), {"pixels": "unit"}, lambda v: v / 255),
        (InputSpec((8, 8, 3), "uint8"), {}, lambda v: v.transpose(0, 2, 3, 1)),
        (InputSpec((1, 3, 8, 8)), {"pixels": "raw"}, lambda v: v[:, None]),
        (InputSpec((None, None, 3)), {"pixels": "raw", "size": 8}, lambda v: v.transpose(0, 2, 3, 1)),
        (InputSpec(None), {"pixels": "raw", "size": 8, "bgr": True}, lambda v: v[:, ::-1]),
        (InputSpec(None), {"pixels": "raw", "size": 8, "layout": "nhwc"}, lambda v: v.transpose(0, 2, 3, 1)),
        (InputSpec((192,)), {"pixels": "raw", "layout": "nchw"}, lambda v: v.reshape(-1, 192)),
        (
            InputSpec(None, width=192),
            {"pixels": "raw", "layout": "nhwc"},
            lambda v: v.transpose(0, 2, 3, 1).reshape(-1, 192),
        ),
        (
            InputSpec((8, 8, 3)),
            {"pixels": "raw", "bgr": True, "input_mean": "104,117,123"},
            lambda v: v.transpose(0, 2, 3, 1)[..., ::-1] - [104, 117, 123],
        ),
        (
            InputSpec((3, 8, 8)),
            {"pixels": "imagenet", "bgr": True},
            lambda v: IMAGENET(torch.tensor(v / 255)).numpy()[:, ::-1],
        ),
    ],
)
def test_layouts_and_scalings_and_their_inverse(folder, spec, flags, expected):
    levels = by_torchvision(folder, transforms.Resize((8, 8)), transforms.PILToTensor())
    found = read(folder, spec, **flags)
    assert found.x.dtype == spec.dtype and found.x.flags.c_contiguous
    np.testing.assert_allclose(found.x, expected(levels.astype(float)), atol=1e-6)
    np.testing.assert_array_equal(np.concatenate(found.pictures), levels.transpose(0, 2, 3, 1))


def test_pictures_scaled_in_blocks_have_torchvisions_very_values():
    levels = np.random.default_rng(0).integers(0, 256, (7, 224, 224, 3), np.uint8)
    expected = [IMAGENET(transforms.ToTensor()(each)).numpy() for each in levels]
    encoder = make_image_encoder(InputSpec((3, 224, 224)), load_settings(None, None, {"pixels": "imagenet"}))
    np.testing.assert_array_equal(encoder.encode(levels), expected)


@pytest.mark.parametrize(
    ("spec", "flags", "shape"),
    [
        (InputSpec((784,)), {}, (784,)),
        (InputSpec((28, 28)), {}, (28, 28)),
        (InputSpec((28, 28, 1)), {}, (28, 28, 1)),
        (InputSpec((None, 32, 32)), {"channels": 1}, (1, 32, 32)),
        (InputSpec(None, width=200), {"size": "10x20"}, (200,)),
        (InputSpec(None, width=28), {"size": 28}, (28, 28)),
    ],
)
def test_grey_models(folder, spec, flags, shape):
    assert read(folder, spec, pixels="unit", **flags).x.shape == (len(SIZES), *shape)


@pytest.mark.parametrize(
    ("spec", "flags", "words"),
    [
        (InputSpec((3, 8, 8)), {"pixels": None}, "(?s)--pixels unit.*torchvision.*Keras"),
        (InputSpec((3, 8, 8)), {"pixels": None, "input_std": 0.2}, "--pixels unit"),
        (InputSpec((3, None, None)), {}, "--size"),
        (InputSpec((3, 8, 8)), {"size": 9}, "--size is 9x9"),
        (InputSpec((3, 8, 8)), {"channels": 1}, "--channels is 1"),
        (InputSpec((3, 8, 3)), {}, "--layout"),
        (InputSpec((13, 64, 64)), {}, "13 channels"),
        (InputSpec((192,)), {}, "--layout"),
        (InputSpec((30,)), {}, "Give it a table"),
        (InputSpec((1, 8, 8)), {"pixels": "imagenet"}, "3 channels"),
        (InputSpec((1, 8, 8)), {"bgr": True}, "--bgr"),
        (InputSpec((3, 8, 8), "uint8"), {}, "uint8"),
        (InputSpec((3, 8, 8)), {"input_mean": "0.1,0.2"}, "one per channel"),
        (InputSpec((3, 8, 8)), {"input_mean": "123,117,104"}, "--pixels raw"),
        (InputSpec((3, 8, 8)), {"pixels": "imagenet", "input_mean": 0.5}, "of its own"),
        (InputSpec((3, 8, 8)), {"resize": "crop", "resize_to": 4}, "--resize-to"),
        (InputSpec((3, 8, 8)), {"bands": "1,2"}, "--bands names 2"),
        (InputSpec((3, 8, 8)), {"bands": "1,2,3", "alpha": "drop"}, "remove --alpha"),
        (InputSpec((4, 8, 8)), {"alpha": "black"}, "remove --alpha"),
        (InputSpec((3, 8, 8)), {"interpolation": "opencv-area", "fast_decode": True}, "remove --fast-decode"),
        (InputSpec((3, 8, 8)), {"levels": "4095,0"}, "LOW,HIGH"),
        (InputSpec((3, 8, 8)), {"bands": "0,1,2"}, "from 1"),
    ],
)
def test_nothing_doubtful_is_guessed(spec, flags, words):
    with pytest.raises(UsageError, match=words):
        make_image_encoder(spec, load_settings(None, None, {"pixels": "unit"} | flags))
