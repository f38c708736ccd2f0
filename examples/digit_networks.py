"""MNIST and LeNet, for the examples that use digits."""

import numpy as np
import torch
from torch import nn


def read_digits(path, part):
    """Pixels (N, 28, 28) as bytes, and labels (N,). `part` is "train" or "test"."""
    with np.load(path) as file:
        return file[f"x_{part}"], file[f"y_{part}"].astype(np.int64)


def as_input(pixels):
    return (pixels[:, None] / 255).astype(np.float32)


def lenet(widths, inner_rate, last_rate):
    """`inner_rate` sits before the second and third weight layers, `last_rate` before the fourth."""

    def dropout(rate):
        return nn.Dropout(rate) if rate else nn.Identity()

    first, second, hidden = widths
    return nn.Sequential(
        *(nn.Conv2d(1, first, 5), nn.MaxPool2d(2), nn.ReLU(), dropout(inner_rate)),
        *(nn.Conv2d(first, second, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten(), dropout(inner_rate)),
        *(nn.Linear(second * 4 * 4, hidden), nn.ReLU(), dropout(last_rate)),
        nn.Linear(hidden, 10),
    )


def train_lenet(pixels, labels, shape, steps, seed):
    """`shape` holds the arguments of `lenet`. Returns the weights."""
    torch.manual_seed(seed)
    model = lenet(*shape).to(memory_format=torch.channels_last)
    x, y = torch.from_numpy(as_input(pixels)), torch.from_numpy(labels)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    for _ in range(steps):
        rows = torch.randint(len(x), (64,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    return model.state_dict()
