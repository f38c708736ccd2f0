"""Every command and function, on each kind of input, against a plain `score` of the same items.

python -m benchmarks.ways [--only commands history calls opinion outlines] [--rows 1000000]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import torch
from PIL import Image
from torch import nn

import mcdcli
from benchmarks import networks
from benchmarks.commands import SAMPLES, Cost, python
from mcdcli.scoring.tally import counted

Row = tuple[str, str]  # the work, and its cost
FEATURES = [f"x{at}" for at in range(30)]
DIGITS = SAMPLES / "digits/digits.onnx"
LABELLED, QUEUE = 2000, 5000


def command(*arguments: object) -> Cost:
    return python("-W", "ignore", "-m", "mcdcli", *arguments, "--quiet")


def export(network: nn.Module, example: torch.Tensor, name: str) -> None:
    keep = torch.onnx.TrainingMode.PRESERVE
    network = networks.with_dropout_on(network)
    torch.onnx.export(
        network, (example,), name, input_names=["x"], dynamic_axes={"x": [0]}, training=keep, dynamo=False
    )


def rows(count: int, first: int = 0) -> pd.DataFrame:
    """Make rows whose label the MLP has roughly learnt."""
    random = np.random.default_rng(first)
    frame = pd.DataFrame(random.normal(size=(count, 30)).round(4), columns=FEATURES)
    frame.insert(0, "id", [f"p{at}" for at in range(first, first + count)])
    return frame.assign(label=(frame.x0 + frame.x1 * frame.x2 + random.normal(0, 0.3, count) > 0).astype(int))


def prepare() -> None:
    torch.manual_seed(0)
    network, known = networks.mlp(), rows(4000, 10**8)
    x, y = torch.tensor(known[FEATURES].to_numpy("f4")), torch.tensor(known[["label"]].to_numpy("f4"))
    optimiser = torch.optim.Adam(network.parameters(), 0.003)
    for _ in range(60):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(network(x), y).backward()
        optimiser.step()
    export(network.eval(), x[:2], "mlp.onnx")
    Path("mlp.toml").write_text(f'task = "binary"\nfeatures = {json.dumps(FEATURES)}\n')
    rows(LABELLED, 2 * 10**8).to_csv("labelled.csv", index=False)
    for name, flags in (("policy", ()), ("opinion", ("--second-opinion",))):
        command(
            "calibrate",
            "mlp.onnx",
            "labelled.csv",
            "--labels",
            "label",
            "--refer-rate",
            0.2,
            *flags,
            "-o",
            f"{name}.toml",
        )


def written(count: int) -> Iterator[tuple[str, object, str, tuple[str, ...]]]:
    """Yield each kind of input: its name, the model, the input, and the flags for its labels."""
    frame, column = rows(count), ("--labels", "label")
    frame.to_csv("in.csv", index=False)
    frame.to_json("in.jsonl", orient="records", lines=True)
    frame.to_parquet("in.parquet")
    for name in ("in.csv", "in.jsonl", "in.parquet"):
        yield f"{count:,} rows, {name[3:]}", "mlp.onnx", name, column
    Path("in.toml").write_text('task = "binary"\n')
    Path("in.onnx").write_bytes(Path("mlp.onnx").read_bytes())
    np.savez("in.npz", x=frame[FEATURES].to_numpy("f4"), id=frame.id.to_numpy(str), label=frame.label)
    yield f"{count:,} arrays", "in.onnx", "in.npz", column
    random, pictures = np.random.default_rng(0), min(count, 5000)
    for at in range(pictures):
        (folder := Path(f"pictures{count}", str(at % 10))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (28, 28), dtype=np.uint8)).save(folder / f"{at}.png")
    yield f"{pictures:,} pictures", DIGITS, f"pictures{count}", ("--labels", "folders")


def commands(largest: int) -> Iterator[Row]:
    for count in (300, largest // 10):
        for kind, model, source, labels in written(count):
            command("score", model, source, "-o", "plain.csv")  # fills the cache
            plain = command("score", model, source, "-o", "plain.csv").processor_seconds
            for old in Path().glob("growing.*"):
                old.unlink()
            others = {
                "evaluate": ("evaluate", model, source, *labels),
                "calibrate": ("calibrate", model, source, *labels, "--refer-rate", 0.2, "-o", "new.toml"),
                "report": ("report", "plain.csv", "-o", "page.html"),
            }
            if source != "in.npz":  # which cannot grow
                growing = ("score", model, source, "-o", "growing.csv", "--incremental", "--settle", 0)
                others |= {"first incremental": growing, "nothing new": growing}
            ratios = (
                f"{name} {command(*each).processor_seconds / plain:.1f}" for name, each in others.items()
            )
            yield kind, f"score takes {plain:.1f} s. Against that: {', '.join(ratios)}"


def history(count: int) -> Iterator[Row]:
    rows(count).to_csv("history.csv", index=False)
    run = ("score", "mlp.onnx", "history.csv", "--config", "policy.toml", "--spot-check", 0.001)
    plain = command(*run, "-o", "whole.csv").processor_seconds
    for suffix in ("csv", "jsonl"):
        growing = (*run, "-o", f"history-results.{suffix}", "--incremental", "--settle", 0)
        yield f"A first incremental run, to {suffix}", f"{command(*growing).processor_seconds / plain:.2f}"
        rows(10, count := count + 10).to_csv("history.csv", mode="a", header=False, index=False)
        yield "Ten new rows on that history", f"{command(*growing).processor_seconds / plain:.2f}"
    results = pd.read_csv("whole.csv", usecols=["id", "std", "spot_check"])
    labels = pd.read_csv("history.csv", usecols=["id", "label"])
    labels[labels.id.isin(results.id[results.spot_check])].to_csv("picks.csv", index=False)
    # The cutoff leaves hardly any confident positives, which the page would list too.
    rule = ("--threshold", results["std"].nlargest(QUEUE).min(), "--cutoff", 0.999999)
    command("score", "mlp.onnx", "history.csv", *rule, "-o", "short.csv")
    for name, arguments in (
        (f"report, with a queue of {QUEUE:,}", ("report", "short.csv", "-o", "page.html")),
        ("audit", ("audit", "whole.csv", "--labels", "picks.csv", "--config", "policy.toml")),
    ):
        cost = command(*arguments)
        yield name, f"{cost.processor_seconds / plain:.2f}, and {cost.peak_memory / 1024:,.0f} MiB"


def seconds(work: Callable[[], object]) -> float:
    count, _ = (timer := timeit.Timer(work)).autorange()
    return min(timer.repeat(3, count)) / count


def calls(_: int) -> Iterator[Row]:
    for config in (None, "policy.toml"):
        scorer = mcdcli.Scorer("mlp.onnx", config=config)
        for count in (1, 10_000):
            frame = rows(count)
            x, records = frame[FEATURES].to_numpy("f4"), frame.to_dict("records")
            bare = seconds(lambda: scorer.score(x))  # noqa: B023
            ratios = (
                f"{name} {seconds(lambda: scorer.score_inputs(each)) / bare:.1f}"  # noqa: B023
                for name, each in (("frame", frame), ("dicts", records))
            )
            words = f"Scorer.score takes {1000 * bare:.2f} ms. score_inputs against that: {', '.join(ratios)}"
            yield f"{counted(count, 'row')}{' under a policy' if config else ''}", words


def opinion(largest: int) -> Iterator[Row]:
    rows(largest // 5).to_csv("opinion.csv", index=False)
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        by_command = command(
            "score", "mlp.onnx", "opinion.csv", "--config", "opinion.toml", "-o", "o.csv"
        ).seconds
        start = time.perf_counter()
        mcdcli.score("mlp.onnx", "opinion.csv", config="opinion.toml", output="o.csv")
        yield (
            "The second opinion from Python, on busy cores, against the command",
            f"{(time.perf_counter() - start) / by_command:.2f}",
        )
    finally:
        for each in busy:
            each.kill()


def outlines(_: int) -> Iterator[Row]:
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Dropout(0.2), nn.Conv2d(8, 2, 3, padding=1)
    )
    x = np.random.default_rng(0).random((256, 1, 64, 64), np.float32)
    export(network.eval(), torch.tensor(x[:2]), "outlines.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, scorer = (
        onnxruntime.InferenceSession("outlines.onnx", options),
        mcdcli.Scorer("outlines.onnx", threads=1),
    )
    bare = networks.PASSES * seconds(lambda: [session.run(None, {"x": each}) for each in np.split(x, 64)])
    yield (
        "A 64x64 segmentation with areas, against its bare passes",
        f"{seconds(lambda: scorer.score(x)) / bare:.2f}",
    )


def main() -> None:
    parts = {each.__name__: each for each in (commands, history, calls, opinion, outlines)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        prepare()
        for name in options.only:
            for work, cost in parts[name](options.rows):
                print(f"| {work} | {cost} |", flush=True)


if __name__ == "__main__":
    main()
