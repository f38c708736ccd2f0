"""torchvision's resizing of bytes, and the cuts that follow it."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import InterpolationMode

from mcdcli.inputs.encoding.pixels import make_image_encoder
from mcdcli.inputs.images.resize import framed, resized
from mcdcli.settings import load_settings
from mcdcli.types import InputSpec


def fitted(levels, size, **flags):
    settings = load_settings(None, None, {"pixels": "raw", **flags})
    encoder, picture = make_image_encoder(InputSpec((3, *size)), settings), Image.fromarray(levels)
    return np.asarray(framed(resized(picture, picture.size, encoder), encoder))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_each_level_is_torchs(mode):
    random = np.random.default_rng(0)
    for _ in range(40):
        old, new = random.integers(1, 200, (2, 2)).tolist()
        levels = random.integers(0, 256, (*old, 3), np.uint8)
        tensor = torch.from_numpy(levels).permute(2, 0, 1)[None]
        wanted = torch.nn.functional.interpolate(tensor, new, mode=mode, antialias=True)[0].permute(1, 2, 0)
        np.testing.assert_array_equal(
            fitted(levels, new, layout="nchw", interpolation=f"torchvision-{mode}"), wanted
        )


def test_squash_stretches_and_then_cuts():
    levels = np.random.default_rng(0).integers(0, 256, (50, 91, 3), np.uint8)
    steps = transforms.Compose(
        [transforms.Resize((23, 23), InterpolationMode.BILINEAR), transforms.CenterCrop(16)]
    )
    np.testing.assert_array_equal(
        fitted(levels, (16, 16), resize="squash", resize_to=23), steps(Image.fromarray(levels))
    )


@pytest.mark.parametrize(("rounding", "left"), [(None, 2), ("even", 2), ("down", 1)])
def test_a_margin_of_one_and_a_half(rounding, left):
    levels = np.random.default_rng(0).integers(0, 256, (8, 11, 3), np.uint8)
    found = fitted(levels, (8, 8), resize="crop", crop_rounding=rounding)
    np.testing.assert_array_equal(found, levels[:, left : left + 8])
