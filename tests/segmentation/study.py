"""A model that segments by brightness, pictures and masks for it, and slow, obvious figures to compare with."""

import numpy as np
from onnx import helper
from PIL import Image

from tests.labelled_study import save_model

SIDE = 24
NAMES = ("skin", "lesion", "scar", "mole")


def brightness_model(path, classes=2, channels=None, noise=1.0, stride=1, margin=0, side=SIDE):
    """Each pixel gets the class whose level is nearest; dropout shakes each class's logit, pixel by pixel."""
    levels, channels = np.linspace(0, 1, classes), channels or (1 if classes == 2 else classes)
    gain = 10 * (classes - 1) ** 2
    slopes, offsets = 2 * gain * levels, -gain * levels**2
    if channels == 1:
        slopes, offsets = np.diff(slopes), np.diff(offsets)
    kernel = np.zeros((channels, 1, 2 * margin + 1, 2 * margin + 1))
    kernel[:, 0, margin, margin] = slopes
    nodes = [
        helper.make_node("AveragePool", ["x"], ["small"], kernel_shape=[stride] * 2, strides=[stride] * 2),
        helper.make_node("Conv", ["small", "kernel", "offsets"], ["logits"]),
        helper.make_node("Conv", ["small", "none", "noise"], ["flat"]),
        helper.make_node("Dropout", ["flat", "rate"], ["dropped"]),
        helper.make_node("Add", ["logits", "dropped"], ["y"]),
    ]
    weights = {"kernel": kernel, "offsets": offsets - noise, "none": kernel * 0, "rate": 0.5}
    cells = side // stride - 2 * margin
    save_model(
        path, nodes, weights | {"noise": np.full(channels, noise)}, [1, side, side], [channels, cells, cells]
    )
    names = ",".join(NAMES[:classes])
    path.with_suffix(".toml").write_text(f'task = "segmentation"\npixels = "unit"\nclasses = "{names}"\n')
    return path


def scene(random, shape=(SIDE, SIDE), classes=2):
    """A picture and its mask: boxes, of which the faint ones are hard."""
    mask, faintness = np.zeros(shape, np.uint8), random.random() ** 0.7
    for name in range(1, classes):
        top, left = random.integers(np.array(shape) * 2 // 3)
        mask[top : top + shape[0] // 3, left : left + shape[1] // 3] = name
    levels = (mask - 0.55 * faintness * (mask > 0) + random.normal(0, 0.06, shape)) / (classes - 1)
    return (levels.clip(0, 1) * 255).astype(np.uint8), mask


def write_study(folder, count, shape=(SIDE, SIDE), classes=2, seed=0):
    """images/ and masks/ in the folder. Returns the pictures and the masks."""
    random = np.random.default_rng(seed)
    pictures, masks = zip(*(scene(random, shape, classes) for _ in range(count)), strict=True)
    for at in range(count):
        save(folder / "images" / f"{at:03}.png", pictures[at])
        save(folder / "masks" / f"{at:03}.png", masks[at])
    return np.array(pictures), np.array(masks)


def save(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (values if isinstance(values, Image.Image) else Image.fromarray(values)).save(path, **options)
    return path


def as_input(pictures):
    return (pictures[:, None] / 255).astype(np.float32)


def classes_of(probabilities):
    """(..., K, H, W) -> (..., H, W)."""
    return probabilities[..., 0, :, :] >= 0.5 if probabilities.shape[-3] == 1 else probabilities.argmax(-3)


def overlap(score, one, other):
    """By one of scikit-learn's scores: the mean over the classes but the first that either has."""
    present = sorted({*np.unique(one * 1), *np.unique(other * 1)} - {0})
    return score(one.ravel() * 1, other.ravel() * 1, labels=present, average="macro") if present else 1.0
