"""Lay out a clinic's photographs, and fetch a general ResNet-18 for mcdcli to adapt. Nothing is trained here.

DIR/idrid holds the disease-grading part of IDRiD, published at
https://ieee-dataport.org/open-access/indian-diabetic-retinopathy-image-dataset-idrid: train/*.jpg,
test/*.jpg, and labels.csv with the columns path, split and grade. The model, timm/resnet18.a1_in1k, is
downloaded from Hugging Face.
"""

import argparse
import csv
import hashlib
import shutil
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from matplotlib import cbook
from PIL import Image, ImageFilter
from sklearn.datasets import load_sample_images

GRADES = ("none", "mild", "moderate", "severe", "proliferative")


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


def other_pictures(count):
    """Pictures that are no retina: random crops of the photographs in scikit-learn and Matplotlib."""
    sources = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    sources.append(Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    random = np.random.default_rng(0)
    for number in range(count):
        source = sources[number % len(sources)]
        width, height = (random.uniform(0.25, 1) * np.array(source.size)).astype(int).tolist()
        left = int(random.integers(source.width - width + 1))
        top = int(random.integers(source.height - height + 1))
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
    parser.add_argument("work", type=Path, help="the folder that gets the model and the pictures")
    default_data = Path(__file__).resolve().parents[3] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=default_data, metavar="DIR")
    parser.add_argument("--others", type=int, default=150, help="how many pictures that are no retina")
    options = parser.parse_args(arguments)
    if not (options.data / "idrid" / "labels.csv").is_file():
        parser.error(f"{options.data} has no idrid/labels.csv; --help says where IDRiD is published")
    options.work.mkdir(parents=True, exist_ok=True)

    model = empty_folder(options.work / "resnet18")
    for name in ("config.json", "model.safetensors"):
        shutil.copyfile(hf_hub_download("timm/resnet18.a1_in1k", name), model / name)

    graded, test = read_splits(options.data / "idrid")
    write_labelled(options.work / "graded", graded)
    write_labelled(options.work / "test", test)
    blurred = empty_folder(options.work / "blurred")
    for path, _ in test:
        Image.open(path).filter(ImageFilter.GaussianBlur(3)).save(blurred / path.name, quality=95)
    others = empty_folder(options.work / "not_retina")
    for number, picture in enumerate(other_pictures(options.others)):
        picture.save(others / f"other_{number:03}.jpg")
    print(f"Laid out {len(graded)} graded photographs to adapt and calibrate on, and {len(test)} to test.")


if __name__ == "__main__":
    main()
