"""What `adapt` gains on public data, and what it costs.

    python -m benchmarks.adapting [digits] [retinas] [texts] [tables] [cost] [--data DIR] [--tweets DIR]

Each gain is a mean over five seeds, on items that were used for nothing else. --tweets is the folder twitter_samples
of NLTK's data. The pretrained models are downloaded from Hugging Face.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from huggingface_hub import snapshot_download
from PIL import Image
from sklearn.metrics import roc_auc_score

import mcdcli
from examples.digit_networks import lenet, read_digits, train_lenet

SEEDS = range(5)
GRADES = {"classes": "0,1,2,3,4", "positive": "2,3,4"}


def wrong(model, inputs, labels, **flags):
    return (
        np.array(mcdcli.score(model, inputs, **flags)["prediction"].to_pylist()) != np.array(labels, str)
    ).mean()


def compare(name, draws, before, after):
    """`draws` give the arguments of `adapt` for each seed, and `after` measures the new model."""
    found = []
    for seed, (model, inputs, labels, flags) in zip(SEEDS, draws, strict=False):
        gained = mcdcli.adapt(model, inputs, labels, output="new.onnx", seed=seed, **flags)["gained"]
        found.append(after("new.onnx") if gained else np.nan)
    written = [each for each in found if not np.isnan(each)]
    figures = f"{np.mean(written):.2%} ({min(written):.2%} to {max(written):.2%})" if written else "-"
    print(f"| {name} | {before:.2%} | {len(written)} of {len(found)} | {figures} |", flush=True)


def trained_lenet(data):
    """A small LeNet from the first 3,000 training digits."""
    pixels, labels = read_digits(data / "mnist/mnist.npz", "train")
    network = lenet((6, 16, 84), 0, 0.5)
    network.load_state_dict(train_lenet(pixels[:3000], labels[:3000], ((6, 16, 84), 0, 0.5), 300, 0))
    torch.jit.trace(network.eval(), torch.zeros(2, 1, 28, 28)).save("lenet.pt")
    Path("lenet.toml").write_text('pixels = "unit"\n')
    return "lenet.pt"


def digits(options):
    model = trained_lenet(options.data)
    pixels, labels = read_digits(options.data / "mnist/mnist.npz", "test")
    order = np.random.default_rng(0).permutation(len(labels))  # the file has the harder writers first
    pixels, labels = pixels[order], labels[order]
    for angle, count, aside in ((30, 300, 0), (30, 300, 0.5), (0, 100, 0), (0, 300, 0), (0, 300, 0.5)):
        pictures = [Image.fromarray(each).rotate(angle, Image.Resampling.BILINEAR) for each in pixels]
        picks = (np.random.default_rng(seed).choice(5000, count, replace=False) for seed in SEEDS)
        draws = ((model, [pictures[at] for at in each], labels[each], {"set_aside": aside}) for each in picks)

        def error(each, pictures=pictures):
            return wrong(each, pictures[5000:], labels[5000:])

        compare(
            f"LeNet, digits turned by {angle}°, {count} labels, {aside:.0%} set aside",
            draws,
            error(model),
            error,
        )


def resnet():
    return snapshot_download("timm/resnet18.a1_in1k", allow_patterns=["config.json", "model.safetensors"])


def retinas(options):
    folder = options.data / "idrid"
    table = pd.read_csv(folder / "labels.csv")
    test = table[table.split == "test"]
    train = table[(table.split == "train") & ~table.original_sha1.isin(test.original_sha1)]

    def area(model):
        return roc_auc_score(
            test.referable, mcdcli.score(model, [folder / each for each in test.path])["mean"]
        )

    given = [folder / each for each in train.path], folder / "labels.csv"
    for column, flags in (("grade", GRADES), ("referable", {})):
        draws = ((resnet(), *given, {"label_column": column, "set_aside": 0, **flags}) for _ in SEEDS)
        compare(f"ResNet-18 from timm, IDRiD's training split by `{column}`: AUC", draws, 0.5, area)


def texts(options):
    """The tweets were labelled by their emoticons, which are taken out."""
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = snapshot_download(
        name, allow_patterns=["*.json", "model.safetensors", "vocab.txt"], ignore_patterns="onnx/*"
    )
    rows = [
        (
            re.sub(r"[:;=]-?[()DpP]+|[()]|https?://\S+|@\w+", "", json.loads(line)["text"]).strip(),
            mood.upper(),
        )
        for mood in ("negative", "positive")
        for line in (options.tweets / f"{mood}_tweets.json").read_text().splitlines()
    ]
    frame = pd.DataFrame(rows, columns=["text", "label"])
    frame = frame[frame.text.str.len() > 10].drop_duplicates("text").sample(frac=1, random_state=0)
    test, flags = frame[:1000], {"text_column": "text"}
    draws = (
        (model, frame[1000:6000].sample(1000, random_state=seed), "label", flags | {"set_aside": 0})
        for seed in SEEDS
    )
    before = wrong(model, test[["text"]], test.label, only_dropout="last", **flags)
    compare(
        "DistilBERT from film reviews, tweets, 1,000 labels",
        draws,
        before,
        lambda new: wrong(new, test, test.label),
    )


def tables(options):
    from skl2onnx import to_onnx
    from sklearn.compose import ColumnTransformer
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    frame = pd.read_csv(options.data / "tables/adult.csv").dropna()
    frame["married"] = frame.pop("marital-status") == "Married-civ-spouse"
    numbers, words = list(frame.columns[1:6]), ["workclass", "occupation", "sex"]
    frame = frame.astype(dict.fromkeys(numbers, "float32") | dict.fromkeys(words, object))
    single, married = frame[~frame.married], frame[frame.married].drop(columns="married")
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = ColumnTransformer([("numbers", StandardScaler(), numbers), ("words", encoder, words)])
    network = make_pipeline(columns, MLPClassifier((32,), random_state=0)).fit(
        single[numbers + words], single.income
    )
    Path("census.onnx").write_bytes(to_onnx(network, single[numbers + words][:1]).SerializeToString())
    test, pool = married[:1300], married[1300:]
    draws = (("census.onnx", pool.sample(600, random_state=seed), "income", {}) for seed in SEEDS)
    before = wrong("census.onnx", test, test.income, dropout=0.1)
    name = "An MLP from Adult's unmarried, the married, 600 labels, 50% set aside"
    compare(name, draws, before, lambda new: wrong(new, test, test.income))


def run(*arguments):
    """Return the command's seconds, and its peak memory in MiB."""
    began = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-c", _RUN, *map(str, arguments), "-q"], stdout=subprocess.PIPE)
    peak = child.communicate()[0].split()[-1]
    assert child.returncode == 0, arguments
    return time.perf_counter() - began, int(peak) / 1024


# A small process starts the command, or its peak would begin at that of this one.
_RUN = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "mcdcli", *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def show(name, first, second, quotient):
    print(f"| {name} | {first:.1f} | {second:.1f} | {quotient:.2f} |", flush=True)


def ratio(name, one, other, figure=0):
    """Print the median ratio of three alternating runs, after one of each that fills the caches.

    Each run has a seed of its own, so that `adapt` writes a file that is not in the cache yet.
    """
    runs = np.array([[run(*each, "--seed", seed)[figure] for each in (one, other)] for seed in range(4)])[1:]
    show(name, *np.median(runs, axis=0), np.median(runs[:, 0] / runs[:, 1]))


def cost(options):
    """The thousand photographs are IDRiD's, and their mirror images."""
    table = pd.read_csv(options.data / "idrid/labels.csv").drop_duplicates("original_sha1")[:500]
    os.mkdir("photos")
    os.mkdir("more")
    labels = ["id,label"]
    for at, row in enumerate(table.itertuples()):
        with Image.open(options.data / "idrid" / row.path) as picture:
            for side, each in (("a", picture), ("b", picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT))):
                each.save(f"photos/{at}{side}.jpg", quality=90)
                labels.append(f"{at}{side}.jpg,{row.referable}")
    Path("labels.csv").write_text("\n".join(labels))
    for at in range(20_000):
        os.link(f"photos/{at % 500}{'ab'[at // 500 % 2]}.jpg", f"more/unlabelled{at}.jpg")
    adapt = ["adapt", resnet(), "photos", "--labels", "labels.csv", "-o", "new.onnx"]
    score = ["score", resnet(), "photos", "--dropout", "0.2", "-o", "old.csv"]
    print("\n| Cost | This | Against | Ratio |\n|---|---|---|---|")
    ratio("adapt on 1,000 photographs, against scoring them (s)", [*adapt, "--set-aside", "0"], score)
    ratio(
        "the adapted model, against the original (s)", ["score", "new.onnx", "photos", "-o", "new.csv"], score
    )
    more = [run(*adapt, *extra)[1] for extra in ([], ["more"], [])][1:]  # the first fills the cache
    show("adapt with 20,000 unlabelled photographs, against none (MiB)", *more, more[0] / more[1])

    visits = Path(mcdcli.__file__).parents[1] / "sample_models/visits"
    frame = pd.read_csv(visits / "other_clinic.csv")
    frame[["id", "label"]].to_csv("visited.csv", index=False)
    for count in (100_000, 1_000_000):
        others = frame.sample(count, replace=True, random_state=0).assign(
            id=[f"U{at}" for at in range(count)]
        )
        pd.concat([frame, others]).drop(columns="label").to_csv(f"{count}.csv", index=False)
    rows = [
        ["adapt", visits / "visits.onnx", f"{n}.csv", "--labels", "visited.csv", "-o", "v.onnx"]
        for n in (1_000_000, 100_000)
    ]
    ratio("adapt with 1,000,000 unlabelled rows, against 100,000 (MiB)", *rows, figure=1)
    scores = [["score", each, "1000000.csv", "-o", "rows.csv"] for each in ("v.onnx", visits / "visits.onnx")]
    ratio("an adapted MLP of 32 units on those rows, against the original (s)", *scores)


def main():
    parts = {each.__name__: each for each in (digits, retinas, texts, tables, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    parser.add_argument("--tweets", type=Path, default=Path.home() / "nltk_data/corpora/twitter_samples")
    options = parser.parse_args()
    options.data, options.tweets = options.data.resolve(), options.tweets.resolve()
    print("| Model and items | Before | Written | After, with its range |\n|---|---|---|---|")
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder, chdir(folder), warnings.catch_warnings(action="ignore"):
            parts[name](options)


if __name__ == "__main__":
    main()
