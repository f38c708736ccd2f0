"""Train a dropout head on a pretrained ResNet-18 to grade diabetic retinopathy, and lay out a clinic's files.

DIR/idrid holds the disease-grading part of IDRiD, published at
https://ieee-dataport.org/open-access/indian-diabetic-retinopathy-image-dataset-idrid: train/*.jpg,
test/*.jpg, and labels.csv with the columns path, split and grade. The trunk, timm/resnet18.a1_in1k, is
downloaded from Hugging Face.
"""

import argparse
import csv
import hashlib
import shutil
import warnings
from pathlib import Path

import numpy as np
import torch
from matplotlib import cbook
from PIL import Image, ImageFilter
from sklearn.datasets import load_sample_images
from torch import nn
from torchvision import transforms

SIZE = 224
RATE = 0.3
CALIBRATION_SHARE = 0.3
GRADES = ("none", "mild", "moderate", "severe", "proliferative")
SETTINGS = f"""\
# Settings for retinopathy.onnx and retinopathy.pt. Moderate disease or worse is referable.
pixels = "imagenet"
size = {SIZE}
output-kind = "logits"
classes = "{",".join(GRADES)}"
positive = "{",".join(GRADES[2:])}"
"""
# What the settings above make mcdcli do to each picture.
as_input = transforms.Compose(
    [
        transforms.Resize((SIZE, SIZE)),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def read_splits(folder):
    """(path, grade) lists for training and test. IDRiD repeats a few files, one of them across its splits."""
    with (folder / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    splits, seen = {"test": [], "train": []}, set()
    for split, photographs in splits.items():
        for row in (row for row in rows if row["split"] == split):
            digest = hashlib.sha256((folder / row["path"]).read_bytes()).digest()
            if digest not in seen:
                photographs.append((folder / row["path"], int(row["grade"])))
            seen.add(digest)
    return splits["train"], splits["test"]


def load_trunk():
    import timm  # slow to import, and not needed where the features are already stored

    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()


@torch.no_grad()
def features_of(trunk, pictures):
    """(N, 512). The trunk is frozen, so this runs once and the head trains in a second."""
    return torch.cat([trunk(as_input(picture.convert("RGB"))[None]) for picture in pictures])


def make_head(first_rate, last_rate):
    """A rate of 0 leaves that dropout out."""
    first, last = (nn.Dropout(rate) if rate else nn.Identity() for rate in (first_rate, last_rate))
    standardise = nn.BatchNorm1d(512, eps=1e-4, affine=False)
    return nn.Sequential(
        standardise, first, nn.Linear(512, 128), nn.ReLU(), last, nn.Linear(128, len(GRADES))
    )


def train_head(head, features, grades, steps=200):
    head[0].running_mean, head[0].running_var = features.mean(0), features.var(0)
    head.train()[0].eval()
    optimizer = torch.optim.AdamW(head.parameters(), 5e-4, weight_decay=0.1)
    for _ in range(steps):
        rows = torch.randperm(len(grades))[:64]
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(features[rows]), grades[rows]).backward()
        optimizer.step()
    return head.eval()


def export(model, folder):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(model.eval()).save(folder / "retinopathy.pt")
        # The exporter removes a dropout that is in eval mode. BatchNorm must stay in it.
        for module in model.modules():
            module.training = isinstance(module, nn.Dropout)
        torch.onnx.export(
            model,
            (torch.zeros(2, 3, SIZE, SIZE),),
            folder / "retinopathy.onnx",
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
            opset_version=17,
            training=torch.onnx.TrainingMode.PRESERVE,
            dynamo=False,
        )
    (folder / "retinopathy.toml").write_text(SETTINGS)


def other_pictures(count):
    """Pictures that are no retina: random crops of the photographs in scikit-learn and Matplotlib."""
    sources = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    sources.append(Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    random = np.random.default_rng(0)
    for number in range(count):
        source = sources[number % len(sources)]
        width, height = (random.uniform(0.25, 1) * np.array(source.size)).astype(int)
        left, top = random.integers(source.width - width + 1), random.integers(source.height - height + 1)
        yield source.crop((left, top, left + width, top + height))


def empty_folder(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def write_labelled(folder, photographs):
    """The photographs in `folder`, and their grades beside it in `folder`.csv."""
    empty_folder(folder)
    with folder.with_suffix(".csv").open("w") as labels:
        print("id,label", file=labels)
        for path, grade in photographs:
            shutil.copyfile(path, folder / path.name)
            print(f"{path.name},{GRADES[grade]}", file=labels)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path, help="the folder that gets the models and the pictures")
    default_data = Path(__file__).resolve().parents[3] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=default_data, metavar="DIR")
    parser.add_argument("--others", type=int, default=150, help="how many pictures that are no retina")
    options = parser.parse_args(arguments)
    if not (options.data / "idrid" / "labels.csv").is_file():
        parser.error(f"{options.data} has no idrid/labels.csv; --help says where IDRiD is published")
    options.work.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    labelled, test = read_splits(options.data / "idrid")
    # A threshold must be chosen on photographs that the head has not seen, and not on the test split.
    shuffled = [labelled[at] for at in np.random.default_rng(0).permutation(len(labelled))]
    cut = round(CALIBRATION_SHARE * len(shuffled))
    calibration, training = shuffled[:cut], shuffled[cut:]

    trunk = load_trunk()
    features = features_of(trunk, (Image.open(path) for path, _ in training))
    head = train_head(make_head(RATE, RATE), features, torch.tensor([grade for _, grade in training]))
    export(nn.Sequential(trunk, head), options.work)

    write_labelled(options.work / "calibration", calibration)
    write_labelled(options.work / "test", test)
    blurred = empty_folder(options.work / "blurred")
    for path, _ in test:
        Image.open(path).filter(ImageFilter.GaussianBlur(3)).save(blurred / path.name, quality=95)
    others = empty_folder(options.work / "not_retina")
    for number, picture in enumerate(other_pictures(options.others)):
        picture.save(others / f"other_{number:03}.jpg")
    print(
        f"Trained on {len(training)} photographs; kept {len(calibration)} to calibrate, {len(test)} to test."
    )


if __name__ == "__main__":
    main()
