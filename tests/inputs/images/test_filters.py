import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from tests.inputs.reading import read

NOISE = np.random.default_rng(0).integers(0, 65536, (120, 174, 3), np.uint16)
SIZES = [
    (60, 87),
    (40, 58),
    (32, 32),
    (119, 7),
    (224, 224),
    (240, 348),
    (50, 200),
    (120, 100),
    (168, 290),
    (1, 1),
]


def resized(path, size, name):
    return read(path, (*size, 3), pixels="raw", layout="nhwc", interpolation=name).x[0]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", ["linear", "area", "cubic"])
@pytest.mark.parametrize(
    ("values", "level"), [((NOISE >> 8).astype(np.uint8), 1), (NOISE, 257)], ids=["8", "16"]
)
def test_within_one_level_of_opencv(tmp_path, values, level, name, size):
    cv2.imwrite(str(tmp_path / "a.png"), values[..., ::-1])
    expected = cv2.resize(values, size[::-1], interpolation=getattr(cv2, f"INTER_{name.upper()}")) / level
    assert np.abs(resized(tmp_path, size, f"opencv-{name}") - expected).max() <= (1 if level == 1 else 0.1)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("name", "mode"), [("bilinear", "bilinear"), ("nearest", "nearest-exact")])
def test_tensorflows_filters_sample_at_half_pixel_centres_unrounded(tmp_path, name, mode, size):
    """torch's two modes follow the definitions of tf.image.resize."""
    values = (NOISE >> 8).astype(np.uint8)
    Image.fromarray(values).save(tmp_path / "a.png")
    planes = torch.tensor(values).permute(2, 0, 1)[None].float()
    expected = torch.nn.functional.interpolate(planes, size, mode=mode)[0].permute(1, 2, 0)
    np.testing.assert_allclose(resized(tmp_path, size, f"tensorflow-{name}"), expected, atol=0.01)
