"""A process of the GPU benchmark, which prints a JSON line for each measurement as soon as it has it.

python -m benchmarks.gpu_contestants ours|peers FOLDER DEVICE SIZE NAME...
python -m benchmarks.gpu_contestants by-hand FOLDER DEVICE SIZE PRECISION
"""

import importlib.util
import json
import os
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

from benchmarks.contestants import peer_passes
from benchmarks.gpu_cases import case_of, items_of, loaded
from benchmarks.networks import PASSES, plain_loop, probabilities, with_dropout_on

PRECISIONS = ("float32", "float16")
COMPARED = 4  # items that the CPU has scored as well


def device_flags(device: str, small: bool) -> dict[str, object]:
    return (
        {"device": device}
        | ({"engine": "torch"} if device == "cpu" else {})
        | ({"batch_size": 4} if small else {})
    )


def _best_seconds(run: Callable[[], object], rounds: int = 2) -> float:
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def _report(key: str, **measured: object) -> None:
    print(json.dumps({"key": key, **measured}), flush=True)


def ours(name: str, folder: Path, device: str, small: bool) -> None:
    import mcdcli

    case = case_of(name, small)
    x, on_cpu = items_of(case, case.items).numpy(), np.load(folder / f"{name}.npy")
    runs = [(format, precision, False) for format in case.formats for precision in PRECISIONS]
    for format, precision, stop_early in runs + [(".onnx", "float16", True)] * (name == "vit"):
        flags = {"precision": precision, "compile": precision == "float16", "stop_early": stop_early}
        scorer = mcdcli.Scorer(
            folder / f"{name}{format}", task=case.task, **flags, **device_flags(device, small)
        )
        scores = scorer.score(x)  # which also compiles
        _report(
            f"{name} {format} {precision}" + " stop" * stop_early,
            rate=len(x) / _best_seconds(partial(scorer.score, x), 1 if name == "vit" else 2),
            # Stopping early draws other masks than the CPU's run did.
            difference="" if stop_early else f"{np.abs(scores.mean[:COMPARED] - on_cpu).max():.1e}",
            passes=float(np.mean(scores.passes)) if stop_early else PASSES,
        )
        del scorer
        torch.cuda.empty_cache()


def peers(name: str, folder: Path, device: str, small: bool) -> None:
    """Time a loop, and baal if it is installed, under torch's defaults and under autocast."""
    case = case_of(name, small)
    x, kinds = (
        items_of(case, case.peer_items),
        ["plain loop"] + ["baal"] * bool(importlib.util.find_spec("baal")),
    )
    for kind, precision, size in product(kinds, PRECISIONS, case.batch_sizes):
        passes = peer_passes(kind, loaded(name, case, folder).to(device))
        score = partial(_figures, passes, device=device, precision=precision)
        score([x[:size] + 1])  # other items, or baal would find the first batch in its cache
        seconds = _best_seconds(partial(score, x.split(size)), 1 if size >= len(x) else 2)
        _report(f"{name} {kind} {precision} {size}", rate=len(x) / seconds)


def _figures(passes: Callable, batches, device: str, precision: str) -> tuple[torch.Tensor, ...]:
    """Return each item's std and mean, in the machine's memory."""
    half = torch.autocast(torch.device(device).type, torch.float16, enabled=precision == "float16")
    with torch.inference_mode(), half:
        logits = (passes(part.to(device, non_blocking=True)).float() for part in batches)
        found = [torch.std_mean(probabilities(each), dim=0, correction=0) for each in logits]
        return tuple(torch.cat(parts).cpu() for parts in zip(*found, strict=True))


def by_hand(precision: str, folder: Path, device: str, small: bool) -> None:
    """Score the photographs with a DataLoader and a loop."""
    from benchmarks.by_hand import Photographs, write_results

    case, paths = case_of("resnet", small), sorted((folder / "photographs").iterdir())
    network = with_dropout_on(loaded("resnet", case, folder)).to(device)
    options = {"num_workers": 0 if small else len(os.sched_getaffinity(0)), "pin_memory": device != "cpu"}
    batches = torch.utils.data.DataLoader(Photographs(paths, case.shape[1]), batch_size=128, **options)
    write_results(
        paths, *_figures(partial(plain_loop, network), batches, device, precision), folder / "by_hand.csv"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    job, place, on, size, *names = sys.argv[1:]
    for each in names:
        {"ours": ours, "peers": peers, "by-hand": by_hand}[job](each, Path(place), on, size == "small")
