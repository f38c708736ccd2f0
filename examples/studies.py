"""The two subjects of open_questions.py. Each gives trained model files, and sets of inputs.

Both have the same members. For `Scorer.score`: `settings`, `arrays` (each set as the model takes it) and
`truth` (the right predictions for the test set). For `evaluate`: `inputs` (each set's path), `labels` and
the settings for `reading` them. The sets are "test", "foreign" and the test set degraded.
"""

import shutil

import numpy as np
import torch
from digit_networks import as_input, lenet, read_digits, train_lenet
from PIL import Image, ImageEnhance, ImageFilter
from retina_networks import features_of, load_trunk, make_head, train_head
from retinopathy.prepare import other_pictures, read_splits
from workbench import once


def degradations(blur_radii):
    """Names, and what each does to a picture."""
    blurs = {f"blurred, radius {radius}": ImageFilter.GaussianBlur(radius) for radius in blur_radii}
    changes = {name: lambda picture, blur=blur: picture.filter(blur) for name, blur in blurs.items()}
    for light in (0.5, 0.2):
        changes[f"darkened to {light:.0%}"] = lambda p, light=light: ImageEnhance.Brightness(p).enhance(light)
    return changes


def first_share(share, *arrays):
    return (each[: max(2, round(share * len(each)))] for each in arrays)


class Digits:
    """A small LeNet on part of MNIST; Fashion-MNIST is foreign."""

    name = "MNIST"
    files = ("mnist/mnist.npz", "mnist/fashion_mnist.npz")
    every_layer = "all"  # for --dropout-at
    WIDTHS = (8, 16, 64)

    def __init__(self, data, work, size):
        self.work, self.folder, self.steps = work, work / "open_questions" / self.name, round(1000 * size)
        self.settings, self.labels = {"task": "multiclass"}, "folders"
        self.reading = {"pixels": "unit"}

        def sample(file, part, count):
            pixels, labels = read_digits(data / file, part)
            rows = np.random.default_rng(0).permutation(len(labels))[: round(count * size)]
            return pixels[rows], labels[rows]

        self.training = sample(self.files[0], "train", 10_000)
        test, labels = sample(self.files[0], "test", 4000)
        sets = {"test": test, "foreign": sample(self.files[1], "test", 1000)[0]}
        for name, change in degradations((1, 2)).items():
            sets[name] = np.stack([change(Image.fromarray(digit)) for digit in test])
        self.truth = labels.astype(str)
        self.arrays = {name: as_input(pixels) for name, pixels in sets.items()}
        self.inputs = {name: self.folder / name for name in sets}
        shutil.rmtree(self.folder, ignore_errors=True)
        for name, pixels in sets.items():
            for at, digit in enumerate(pixels):
                folder = self.inputs[name] / ("" if name == "foreign" else self.truth[at])
                folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray(digit).save(folder / f"{at:04}.png")

    def network(self, inner_rate, last_rate, seed, share):
        shape = (self.WIDTHS, inner_rate, last_rate)
        model = lenet(*shape)
        training = first_share(share, *self.training)
        model.load_state_dict(once(self.work, train_lenet, *training, shape, self.steps, seed))
        return model


def retina_features(train_paths, test_paths, foreign_count):
    """The frozen ResNet's output for every set: it costs far more than all the heads together."""
    trunk = load_trunk()
    sets = {
        "train": map(Image.open, train_paths),
        "test": map(Image.open, test_paths),
        "foreign": other_pictures(foreign_count),
    }
    for name, change in degradations((3, 8)).items():
        sets[name] = map(change, map(Image.open, test_paths))
    return {name: features_of(trunk, pictures) for name, pictures in sets.items()}


def train_retina_head(features, grades, rates, steps, seed):
    torch.manual_seed(seed)
    return train_head(make_head(*rates), features, grades, steps).state_dict()


class Retinas:
    """A small dropout head on stored ResNet-18 features; other photographs are foreign."""

    name = "IDRiD"
    files = ("idrid/labels.csv",)
    every_layer = "linear"  # the head's first layer too: its input is the trunk's output

    def __init__(self, data, work, size):
        self.work, self.folder, self.steps = work, work / "open_questions" / self.name, round(200 * size)
        self.settings, self.labels = {"task": "multiclass", "positive": "2,3,4"}, "label"
        self.reading = {"features": ",".join(f"f{at}" for at in range(512))}

        def sample(photographs):
            rows = np.random.default_rng(0).permutation(len(photographs))[: round(len(photographs) * size)]
            return [photographs[row][0] for row in rows], np.array([photographs[row][1] for row in rows])

        (train, train_grades), (test, grades) = map(sample, read_splits(data / "idrid"))
        features = once(work, retina_features, train, test, round(150 * size))
        self.training = features.pop("train"), torch.from_numpy(train_grades)
        self.truth = np.where(grades >= 2, "positive", "negative")
        self.arrays = {name: values.numpy() for name, values in features.items()}
        self.inputs = {name: self.folder / f"{name}.csv" for name in features}
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, values in self.arrays.items():
            header = self.reading["features"] + ("" if name == "foreign" else ",label")
            table = values if name == "foreign" else np.column_stack([values, grades])
            np.savetxt(self.inputs[name], table, "%.8g", ",", header=header, comments="")

    def network(self, inner_rate, last_rate, seed, share):
        rates = (inner_rate, last_rate)
        head = make_head(*rates)
        training = first_share(share, *self.training)
        head.load_state_dict(once(self.work, train_retina_head, *training, rates, self.steps, seed))
        return head
