"""A process that times one contestant at a time, as asked on standard input, one JSON line each way."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import torch

from benchmarks.networks import NETWORKS, PASSES, TRAINED, loaded, plain_loop, probabilities, with_dropout_on

# Items -> the last class's mean and std per item, or None for a yardstick that draws no masks.
Scorer = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray] | None]


def mcdcli_scorer(path: Path, task: str, engine: str, threads: int, stop_early: bool) -> Scorer:
    import mcdcli

    scorer = mcdcli.Scorer(
        path, passes=PASSES, task=task, engine=engine, threads=threads, device="cpu", stop_early=stop_early
    )

    def score(x):
        parts = [part.verdict.figures for part in scorer.score(x)._parts]
        last = ((each.class_mean[:, -1], each.class_std[:, -1]) for each in parts)
        return tuple(map(np.concatenate, zip(*last, strict=True)))

    return score


def yardstick(paths: list[Path], batch: int, threads: int, per_core: bool) -> Scorer:
    """Plain ONNX Runtime: the first graph once, and the second, if any, T times."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if per_core else threads
    first, *rest = (onnxruntime.InferenceSession(path, options) for path in paths)

    def run(part):
        (hidden,) = first.run(None, {"x": part})
        for head in rest * PASSES:
            head.run(None, {"x": hidden})

    def score(x):
        with ThreadPoolExecutor(threads if per_core else 1) as pool:
            list(pool.map(run, (x[at : at + batch] for at in range(0, len(x), batch))))

    return score


def peer(kind: str, network: torch.nn.Module, batch: int) -> Scorer:
    passes = peer_passes(kind, network)

    def score(x):
        with torch.inference_mode():
            parts = [probabilities(passes(part)) for part in torch.from_numpy(x).split(batch)]
            found = [torch.std_mean(part, dim=0, correction=0) for part in parts]
        return tuple(torch.cat([each[at][:, -1] for each in found]).numpy() for at in (1, 0))

    return score


def peer_passes(kind: str, network: torch.nn.Module) -> Callable[[torch.Tensor], torch.Tensor]:
    """(B, ...) -> (T, B, K) logits."""
    if kind == "plain loop":
        return lambda x: plain_loop(with_dropout_on(network), x)
    if kind == "baal":
        from baal.bayesian.caching_utils import MCCachingModule
        from baal.bayesian.dropout import MCDropoutModule

        # Its cache hides the weights that torch's attention reads directly.
        attends = any(isinstance(each, torch.nn.MultiheadAttention) for each in network.modules())
        cached = MCDropoutModule(network if attends else MCCachingModule(network)).eval()
        return lambda x: plain_loop(cached, x)
    from torch_uncertainty.methods.mc_dropout import mc_dropout

    wrapped = mc_dropout(network, PASSES, on_batch=kind.endswith("on_batch")).eval()
    return lambda x: wrapped(x).unflatten(0, (PASSES, -1))


def main(folder: Path, threads: int) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)

    @cache
    def contestant(name: str, kind: str, batch: int) -> Scorer:
        ours = {
            "onnx": (".onnx", "auto"),
            "stop early": (".onnx", "auto"),
            "torchscript": (".pt", "onnxruntime"),
            "torch engine": (".pt", "torch"),
        }
        if kind in ours:
            return mcdcli_scorer(
                folder / f"{name}{ours[kind][0]}",
                (NETWORKS | TRAINED)[name].task,
                ours[kind][1],
                threads,
                kind == "stop early",
            )
        if kind.startswith(("one pass", "limit")):
            parts = ["plain"] if kind.startswith("one pass") else ["trunk", "head"]
            return yardstick(
                [folder / f"{name}-{part}.onnx" for part in parts], batch, threads, "per core" in kind
            )
        return peer(kind, loaded(name, folder), batch)

    for turn, line in enumerate(sys.stdin):
        name, kind, batch, count = json.loads(line)
        shape = (NETWORKS | TRAINED)[name].shape
        x = np.fromfile(folder / f"{name}.items", np.float32, count * np.prod(shape)).reshape(count, *shape)
        x += 1e-6 * turn  # or baal would find a repeated batch in its cache, and skip even the first pass
        score = contestant(name, kind, batch)
        start = time.perf_counter()
        figures = score(x)
        seconds = time.perf_counter() - start
        time.sleep(0.2)  # lets spinning threads go to sleep before the next contestant starts
        print(json.dumps([count / seconds, figures and [each[:64].tolist() for each in figures]]), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
