"""What the input checks and the second opinion catch, on items that were used for no fitting.

    python -m benchmarks.catching [--retinopathy DIR] [--data DIR]

DIR is the folder that examples/retinopathy/prepare.py and clinic.sh filled. The digit networks are trained here.
"""

import argparse
import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageFilter
from scipy import ndimage

import mcdcli
from examples.digit_networks import lenet, read_digits, train_lenet
from examples.workbench import export_onnx
from mcdcli.metrics.ranking import Ranking

SEEDS = 5


def _levels(change):
    return lambda picture: Image.fromarray(
        change(np.asarray(picture, np.float32)).clip(0, 255).round().astype(np.uint8)
    )


SPOILED = {
    "blurred, 3 pixels in 768": lambda picture: picture.filter(ImageFilter.GaussianBlur(3)),
    "smeared by 3% of the width": _levels(lambda values: ndimage.uniform_filter1d(values, 23, axis=1)),
    "smeared as far, up and down": _levels(lambda values: ndimage.uniform_filter1d(values, 23, axis=0)),
    "a fifth as bright": _levels(lambda values: values / 5),
    "half as bright": _levels(lambda values: values / 2),
    "2.5 times as bright": _levels(lambda values: values * 2.5),
    "a quarter of the contrast": _levels(lambda values: values / 4 + values.mean() * 0.75),
    "noise of 15 levels": _levels(
        lambda values: values + np.random.default_rng(0).normal(0, 15, values.shape)
    ),
    "black": _levels(lambda values: values * 0),
}


def _jpeg(picture):
    picture.save(data := io.BytesIO(), "JPEG", quality=90)
    return data.getvalue()


def quality(work):
    scorer, files = (
        mcdcli.Scorer(work / "retinopathy.onnx", config=work / "policy.toml"),
        sorted((work / "test").iterdir()),
    )
    print("| Test photographs | Referred as `quality` |\n|---|---|")
    for name, spoil in {"as they are": None, **SPOILED}.items():
        pictures = [_jpeg(spoil(Image.open(file))) if spoil else file.read_bytes() for file in files]
        print(
            f"| {name} | {scorer.score_inputs(pictures)['reason'].to_pylist().count('quality')} of {len(files)} |"
        )


def ranges(data, folder):
    table = pd.DataFrame(
        np.loadtxt(data / "uci/power-plant/data.txt"), columns=["AT", "V", "AP", "RH", "label"]
    )
    torch.manual_seed(0)  # the ranges do not depend on the model, so it stays untrained
    network = torch.nn.Sequential(
        torch.nn.Linear(4, 50), torch.nn.ReLU(), torch.nn.Dropout(0.1), torch.nn.Linear(50, 1)
    )
    model = export_onnx(network, torch.zeros(2, 4), folder / "power.onnx")
    print(
        "\n| Rows to calibrate on | Clean | Celsius to Fahrenheit | Percent to fraction |\n|---|---|---|---|"
    )
    for count in (100, 500, 2000):
        shares = []
        for seed in range(20):
            rows = table.sample(frac=1, random_state=seed)
            mcdcli.calibrate(
                model, rows[:count], "label", task="regression", coverage=0.9, output=folder / "power.policy"
            )
            scorer, new = mcdcli.Scorer(model, config=folder / "power.policy"), rows[count:]
            changed = (new, new.assign(AT=new.AT * 1.8 + 32), new.assign(RH=new.RH / 100))
            shares.append(
                [
                    scorer.score_inputs(each)["reason"].to_pylist().count("range") / len(new)
                    for each in changed
                ]
            )
        cells = (
            f"{np.mean(each):.1%} ({min(each):.1%} to {max(each):.1%})" for each in zip(*shares, strict=True)
        )
        print(f"| {count:,} | {' | '.join(cells)} |")


def _ranked(scores, wrong):
    """Error AUROC and AUGRC."""
    ranking, ones = Ranking(np.asarray(scores)), np.ones((1, len(wrong)))
    return ranking.auroc(wrong, ones)[0], ranking.areas(wrong * 1.0, ones)[1][0]


def second_opinion(data, folder):
    def trained(name, pixels, labels):
        network = lenet((8, 16, 64), 0, 0.3)
        network.load_state_dict(train_lenet(pixels, labels, ((8, 16, 64), 0, 0.3), 800, 0))
        return network.eval(), export_onnx(network, torch.zeros(2, 1, 28, 28), folder / f"{name}.onnx")

    digits, clothes = (
        read_digits(data / "mnist" / name, "test") for name in ("mnist.npz", "fashion_mnist.npz")
    )
    reader = trained("digits", *(each[:10_000] for each in read_digits(data / "mnist/mnist.npz", "train")))
    sorter = trained("clothes", *(each[:4000] for each in clothes))
    turned = ndimage.rotate(digits[0][:4000], 30, (1, 2), reshape=False, order=1), digits[1][:4000]
    clothes = tuple(each[4000:] for each in clothes)
    print(
        "\n| Items | Wrong | Labels for fitting | Error AUROC, one plain pass | of `risk` "
        "| AUGRC of `risk`, against one pass | of the chosen measure, against `least_confidence` |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, (network, model), (pixels, labels), counts in (
        ("digits turned by 30°", reader, turned, (200,)),
        ("MNIST", reader, digits, (50, 100, 1000)),
        ("Fashion-MNIST", sorter, clothes, (50, 100, 1000)),
    ):
        pictures = list(map(Image.fromarray, pixels))
        with torch.no_grad():
            plain = (
                network(torch.tensor(pixels[:, None] / 255, dtype=torch.float32)).double().softmax(1).numpy()
            )
        for count in counts:
            found = []
            for seed in range(SEEDS if count > 200 else 4 * SEEDS):
                known, new = np.split(np.random.default_rng(seed).permutation(len(labels)), [2 * count])
                flags = {"pixels": "unit", "refer_rate": 0.3, "second_opinion": True, "input_checks": 0}
                policy = folder / "digits.policy"
                chosen = mcdcli.calibrate(
                    model, [pictures[at] for at in known], labels[known], output=policy, **flags
                )
                rows = mcdcli.Scorer(model, config=policy).score(pixels[new, None] / 255)
                wrong = rows.prediction != labels[new].astype(str)
                one_pass = _ranked(1 - plain[new].max(axis=1), plain[new].argmax(axis=1) != labels[new])
                risk = _ranked(rows.risk, wrong) if "risk" in rows.columns else (np.nan, np.nan)
                used, usual = (
                    _ranked(getattr(rows, n), wrong)[1] for n in (*chosen["threshold"], "least_confidence")
                )
                found.append([wrong.mean(), one_pass[0], risk[0], risk[1] / one_pass[1], used / usual])
            error, *means = np.mean(found, axis=0)
            cells = " | ".join("" if np.isnan(each) else f"{each:.3f}" for each in means)
            print(f"| {name} | {error:.1%} | {count:,} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds mnist/ and uci/")
    parser.add_argument("--retinopathy", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if options.retinopathy:
        quality(options.retinopathy)
    with tempfile.TemporaryDirectory() as folder:
        ranges(options.data, Path(folder))
        second_opinion(options.data, Path(folder))


if __name__ == "__main__":
    main()
