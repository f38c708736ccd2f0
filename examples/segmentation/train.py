"""Train a small U-Net with dropout to outline whole digits among clutter, and fill a folder for workflow.sh.

--data holds mnist/mnist.npz, as Keras publishes it.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from digit_networks import read_digits
from workbench import DEFAULT_DATA, progress

SIDE, SCRAP = 64, 10
SETTINGS = 'task = "segmentation"\npixels = "unit"\nsize = 64\nclasses = ["background", "digit"]\n'


def scene(digits, random):
    """A picture (SIDE, SIDE) of bytes, and its mask. Scraps of other digits are clutter, and some scenes are murky."""
    picture, mask = np.zeros((SIDE, SIDE)), np.zeros((SIDE, SIDE), bool)

    def place(patch):
        top, left = random.integers(SIDE - len(patch) + 1, size=2)
        where = np.s_[top : top + len(patch), left : left + len(patch)]
        picture[where] = np.maximum(picture[where], patch / 255 * random.uniform(0.4, 1))
        return where

    for digit in digits[random.integers(len(digits), size=random.integers(1, 4))]:
        mask[place(digit)] |= digit > 127
    for digit in digits[random.integers(len(digits), size=random.integers(13))]:
        top, left = random.integers(4, 24 - SCRAP, size=2)
        place(digit[top : top + SCRAP, left : left + SCRAP])
    picture = 0.2 + 0.6 * picture + random.normal(0, random.uniform(0.01, 0.3), picture.shape)
    return (picture.clip(0, 1) * 255).astype(np.uint8), mask


def block(given, made, rate):
    layers = []
    for width in (given, made):
        layers += [nn.Conv2d(width, made, 3, padding=1, bias=False), nn.BatchNorm2d(made), nn.ReLU()]
    return nn.Sequential(*layers, nn.Dropout2d(rate))


class UNet(nn.Module):
    """Dropout takes whole channels after every block, so the passes differ about whole strokes."""

    def __init__(self, widths=(12, 16, 24, 32), rate=0.15):
        super().__init__()
        pairs = list(zip((1, *widths), widths, strict=False))
        self.down = nn.ModuleList(block(a, b, rate) for a, b in pairs)
        self.up = nn.ModuleList(block(a + b, a, rate) for a, b in pairs[:0:-1])
        self.last = nn.Conv2d(widths[0], 1, 1)

    def forward(self, x):
        skipped = []
        for at, down in enumerate(self.down):
            x = down(nn.functional.max_pool2d(x, 2) if at else x)
            skipped.append(x)
        for up, skip in zip(self.up, skipped[-2::-1], strict=True):
            x = up(torch.cat([nn.functional.interpolate(x, scale_factor=2.0), skip], 1))
        return self.last(x)


def trained(digits, steps):
    torch.manual_seed(0)
    model, random = UNet().to(memory_format=torch.channels_last), np.random.default_rng(0)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for step in range(steps):
        scenes = zip(*(scene(digits, random) for _ in range(16)), strict=True)
        pictures, masks = (torch.from_numpy(np.stack(each)[:, None]).float() for each in scenes)
        loss = nn.functional.binary_cross_entropy_with_logits(model(pictures / 255), masks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            progress(f"step {step} of {steps}: loss {loss.item():.3f}")
    return model


def write_scenes(folder, digits, count, seed):
    random = np.random.default_rng(seed)
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for at in range(count):
        picture, mask = scene(digits, random)
        Image.fromarray(picture).save(folder / "images" / f"{at:04}.png")
        Image.fromarray(mask.astype(np.uint8) * 255).save(folder / "masks" / f"{at:04}.png")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path, help="the folder to fill")
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, metavar="DIR")
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--images", type=int, default=1000, help="to calibrate on, and as many to test on")
    options = parser.parse_args(arguments)
    if not (file := options.data / "mnist" / "mnist.npz").is_file():
        parser.error(f"{file} is missing")
    torch.set_num_threads(1)
    model = trained(read_digits(file, "train")[0], options.steps)
    options.work.mkdir(parents=True, exist_ok=True)
    model = model.to(memory_format=torch.contiguous_format)
    for module in model.modules():  # the trace keeps the dropout, and must not move BatchNorm's statistics
        module.training = isinstance(module, nn.Dropout2d)
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(model, torch.zeros(2, 1, SIDE, SIDE), check_trace=False).save(
            options.work / "unet.pt"
        )
    (options.work / "unet.toml").write_text(SETTINGS)
    # No digit is in two of the three sets.
    unseen = read_digits(file, "test")[0]
    write_scenes(options.work / "calibration", unseen[::2], options.images, seed=3)
    write_scenes(options.work / "test", unseen[1::2], options.images, seed=2)


if __name__ == "__main__":
    main()
