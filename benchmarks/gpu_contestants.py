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
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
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


def _best_seconds(run: Callable[[], object], rounds: int) -> float:
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


@dataclass(frozen=True)
class Entry:
    """Something that is ready to be timed."""

    key: str
    run: Callable[[], object]
    items: int
    rounds: int
    facts: dict[str, object] = field(default_factory=dict)


def ours(name: str, folder: Path, device: str, small: bool) -> Iterator[Entry]:
    import mcdcli

    case = case_of(name, small)
    x = items_of(case, case.items).numpy()
    on_cpu = mcdcli.Scorer(folder / f"{name}.onnx", task=case.task, device="cpu").score(x[:COMPARED]).mean
    runs = [(format, precision, False) for format in case.formats for precision in PRECISIONS]
    for format, precision, stop_early in runs + [(".onnx", "float16", True)] * (name == "vit"):
        flags = {"precision": precision, "compile": precision == "float16", "stop_early": stop_early}
        scorer = mcdcli.Scorer(
            folder / f"{name}{format}", task=case.task, **flags, **device_flags(device, small)
        )
        scores = scorer.score(x)  # which also compiles
        facts = {
            # Stopping early draws other masks than the CPU's run did.
            "difference": "" if stop_early else f"{np.abs(scores.mean[:COMPARED] - on_cpu).max():.1e}",
            "passes": float(np.mean(scores.passes)) if stop_early else PASSES,
        }
        key = f"{name} {format} {precision}" + " stop" * stop_early
        yield Entry(key, partial(_our_figures, scorer, x), len(x), 1 if name == "vit" else 2, facts)


def _our_figures(scorer, x: np.ndarray) -> list[np.ndarray]:
    """Return every column that is not text. Each is put together only when it is read."""
    scores = scorer.score(x)
    return [
        getattr(scores, name) for name in scores.columns if name not in ("prediction", "reason", "detail")
    ]


def peers(name: str, folder: Path, device: str, small: bool) -> Iterator[Entry]:
    """Yield a loop, and baal if it is installed, under torch's defaults and under autocast."""
    case = case_of(name, small)
    x, network = items_of(case, case.peer_items), loaded(name, case, folder).to(device)
    kinds = ["plain loop"] + ["baal"] * bool(importlib.util.find_spec("baal"))
    for kind, precision, size in product(kinds, PRECISIONS, case.batch_sizes):
        score = partial(_figures, peer_passes(kind, deepcopy(network)), device=device, precision=precision)
        score([x[:size] + 1])  # other items, or baal would find the first batch in its cache
        key = f"{name} {kind} {precision} {size}"
        yield Entry(key, partial(score, x.split(size)), len(x), 1 if size >= len(x) else 2)


def time_when_told(entries: Iterable[Entry]) -> None:
    """Say that all is ready, and time the entries once a line comes in: the others have then left the device."""
    torch.cuda.empty_cache()
    print("ready", flush=True)
    input()
    for each in entries:
        rate = each.items / _best_seconds(each.run, each.rounds)
        print(json.dumps({"key": each.key, "rate": rate, **each.facts}), flush=True)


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
    setting = Path(place), on, size == "small"
    if job == "ours":
        time_when_told([entry for name in names for entry in ours(name, *setting)])
    elif job == "peers":  # one at a time, since baal's cache of a ResNet takes tens of gigabytes
        time_when_told(entry for name in names for entry in peers(name, *setting))
    else:
        by_hand(*names, *setting)
