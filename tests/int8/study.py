"""A small residual network, and pictures with labels for it."""

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

from tests.models import networks

SIDE = 16
SETTINGS = {"pixels": "unit", "size": SIDE, "task": "binary"}


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.block = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1)
        )
        self.last = nn.Sequential(nn.Conv2d(16, 24, 3, stride=2), nn.ReLU())
        self.head = nn.Sequential(nn.BatchNorm1d(24), nn.Dropout(0.2), nn.Linear(24, 2))

    def forward(self, x):
        x = self.stem(x)
        return self.head(self.last(torch.relu(x + self.block(x))).mean((2, 3)))


def pictures(count, seed=0):
    """(N, H, W, 3) uint8: noise on a colour of its own."""
    random = np.random.default_rng(seed)
    levels = random.uniform(40, 215, (count, 1, 1, 3)) + random.normal(0, 25, (count, SIDE, SIDE, 3))
    return levels.clip(0, 255).astype(np.uint8)


def as_input(pixels):
    return np.float32(pixels.transpose(0, 3, 1, 2) / 255)


def settled(seed=0):
    """With batch norms that suit the pictures."""
    torch.manual_seed(seed)
    network = Residual()
    network.stem[1].momentum = network.head[0].momentum = 1.0
    with torch.no_grad():
        network.head[2].weight *= 3
        network.train()(torch.from_numpy(as_input(pictures(64, 9))))
    return network.eval()


def model_file(folder, route="onnx-legacy", seed=0):
    folder.mkdir(exist_ok=True)
    return networks.export(settled(seed), torch.from_numpy(as_input(pictures(2))), folder, route)


def write_pictures(folder, count):
    """Returns the labels, which the network mostly gets right, with two pictures to a patient."""
    pixels, names = pictures(count), [f"{at:03}.png" for at in range(count)]
    folder.mkdir()
    for name, each in zip(names, pixels, strict=True):
        Image.fromarray(each).save(folder / name)
    with torch.no_grad():
        logits = settled()(torch.from_numpy(as_input(pixels))).numpy()
    truth = logits[:, 1] - logits[:, 0] + np.random.default_rng(1).normal(0, 0.5, count) > 0
    return pd.DataFrame({"id": names, "label": truth * 1, "patient": np.arange(count) // 2})
