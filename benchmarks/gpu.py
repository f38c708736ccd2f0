"""mcdcli beside a plain torch loop on a GPU: python -m benchmarks.gpu [--device cuda] [--items N]

Items start in the machine's memory and figures end there, for every contestant. TF32 is off for all of them.
`--device cpu --items 4` shows that the benchmark works, and measures nothing of use.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn

import mcdcli
from benchmarks.networks import PASSES, conv_blocks, with_dropout_on
from benchmarks.targets import Result
from mcdcli.models.onnx.runtime import has_cuda
from mcdcli.models.torch.devices import without_tf32

BATCH_SIZES = (32, 64, 256)  # torch gets its best of these
COMPARED = 8  # items that the CPU scores as well


def resnet50() -> nn.Sequential:
    body = list(torchvision.models.resnet50().children())[:-1]
    return nn.Sequential(*body, nn.Flatten(), nn.Dropout(0.5), nn.Linear(2048, 5))


# The title, the network, an item's shape, how many items, and the most plain passes that it should cost.
CASES = [
    ("ResNet-50", resnet50, (3, 224, 224), 1024, 1.2),
    ("4 conv blocks", conv_blocks, (3, 96, 96), 2048, None),
]


def on_gpu(folder: Path, device: str = "cuda", rounds: int = 5, items: int | None = None) -> Iterator[Result]:
    for title, make, shape, count, most in CASES:
        torch.manual_seed(0)
        network, x = make(), torch.randn(items or count, *shape)
        with torch.no_grad():
            for module in network.modules():
                module.momentum = 1.0
            network.train()(x[:8])  # BatchNorm gets real statistics
        files = _saved(
            network.eval(), x[:2], folder, as_onnx=device == "cpu" or ("cuda" in device and has_cuda())
        )
        scorers = [_scorer(file, device) for file in files]
        contestants = {
            file.suffix: partial(each.score, x.numpy()) for file, each in zip(files, scorers, strict=True)
        }
        network.to(device)
        sizes = sorted({min(size, len(x)) for size in BATCH_SIZES})
        for size in sizes:
            contestants[f"plain {size}"] = partial(_loop, network, x, device, size, 1)
            contestants[f"loop {size}"] = partial(_loop, network, x, device, size, PASSES)
        seconds = _medians(contestants, rounds)
        plain, loop = (min(seconds[f"{kind} {size}"] for size in sizes) for kind in ("plain", "loop"))
        ours, few = [seconds[file.suffix] for file in files], x[:COMPARED].numpy()
        differences = [
            np.abs(each.sample(few) - _scorer(file, "cpu").sample(few)).max() * 1e4
            for file, each in zip(files, scorers, strict=True)
        ]
        title = f"{title} on {device}" + ", TorchScript alone" * (len(files) == 1)
        yield Result(f"{title}: cost in plain torch passes", [each / plain for each in ours], most=most)
        yield Result(f"{title}: speed-up over the plain loop", [loop / each for each in ours])
        yield Result(f"{title}: largest difference from the CPU's passes, in 1e-4", differences, most=1)


def _saved(network: nn.Module, example: torch.Tensor, folder: Path, as_onnx: bool) -> list[Path]:
    exported, traced = folder / "on_gpu.onnx", folder / "on_gpu.pt"
    torch.jit.trace(network, example).save(traced)
    if not as_onnx:
        return [traced]
    keeping_dropout = {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    free = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
    torch.onnx.export(with_dropout_on(network), (example,), exported, dynamo=False, **keeping_dropout, **free)
    return [exported, traced]


def _scorer(file: Path, device: str) -> mcdcli.Scorer:
    engine = "torch" if file.suffix == ".pt" else "auto"
    return mcdcli.Scorer(file, passes=PASSES, task="multiclass", device=device, engine=engine)


def _loop(network: nn.Module, x: torch.Tensor, device: str, size: int, passes: int) -> torch.Tensor:
    network = with_dropout_on(network) if passes > 1 else network.eval()
    with torch.inference_mode(), without_tf32():
        parts = (part.to(device) for part in x.split(size))
        found = [torch.stack([network(part) for _ in range(passes)]).softmax(-1) for part in parts]
        return torch.stack(torch.std_mean(torch.cat(found, 1), dim=0, correction=0)).cpu()


def _medians(contestants: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """They take turns, and the first round only warms them up."""
    seconds = {name: [] for name in contestants}
    for _ in range(rounds + 1):
        for name, run in contestants.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--items", type=int)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    warnings.simplefilter("ignore")
    print("| Work | ONNX / TorchScript | Target | |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for result in on_gpu(Path(folder), options.device, options.rounds, options.items):
            print(result.row(), flush=True)


if __name__ == "__main__":
    main()
