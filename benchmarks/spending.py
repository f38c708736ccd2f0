"""-T auto, --stop-early and --only-dropout. Part of `make bench`.

Except in the race with the peers, contestants take turns on one thread, and their CPU time counts.
"""

import csv
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import combinations
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import torch

import mcdcli
from benchmarks.engines import PEERS, best_setting, start_contestants
from benchmarks.networks import TRAINED, save_files
from benchmarks.targets import Result
from examples.retinopathy import clinic

DISTILBERT, VIT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "google/vit-base-patch16-224"
SENTENCES = 100  # the reference takes about ten CPU seconds for each
SEEDS = (0, 1, 2)
REFERENCE = {"passes": 500, "seed": 99}


def seconds_each(contestants: list[Callable[[], object]], rounds: int) -> list[float]:
    """The median CPU time of each, after a first turn that loads it."""

    def timed(contestant: Callable[[], object]) -> float:
        start = time.process_time()
        contestant()
        return time.process_time() - start

    turns = [[timed(each) for each in contestants] for _ in range(rounds + 1)]
    return [statistics.median(each) for each in zip(*turns[1:], strict=True)]


def plain_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def export_plain(network: torch.nn.Module, example: torch.Tensor, path: Path, free: list[int]) -> Path:
    torch.onnx.export(
        network.eval(), (example,), path, dynamo=False, input_names=["x"], dynamic_axes={"x": free}
    )
    return path


def retinopathy_model(folder: Path, data: Path) -> Path:
    """The example's adapted model, with its pictures beside it. It is made once."""
    model = folder / "retinopathy" / "retinopathy.onnx"
    if not model.exists():
        command = [sys.executable, "examples/retinopathy/prepare.py", model.parent, "--data", data]
        subprocess.run(command, check=True)
        clinic.adapt(model.parent, model)
    return model


def plain_passes(model: Path, x: np.ndarray) -> list[Callable[[], object]]:
    """One pass over `x` at each of two batch sizes. ONNX Runtime leaves an adapted model's dropout off."""
    plain = plain_session(model)
    name = plain.get_inputs()[0].name
    return [
        lambda size=size: [plain.run(None, {name: part}) for part in np.split(x, len(x) // size)]
        for size in (1, 4)
    ]


def flags(rows: pa.Table) -> np.ndarray:
    return rows["refer"].to_numpy()


class Spending:
    def __init__(self, folder: Path, data: Path, peers: str, threads: int, rounds: int) -> None:
        self.folder, self.data, self.peers, self.threads, self.rounds = folder, data, peers, threads, rounds

    def auto(self) -> Iterator[Result]:
        model = retinopathy_model(self.folder, self.data)
        rows = mcdcli.score(model, [model.parent / "test", model.parent / "graded"]).to_pylist()
        pictures = [Path(row["id"]).read_bytes() for row in rows if not row["learnt"]]
        for passes, most in ((20, None), ("auto", 1.5)):
            runs = [flags(mcdcli.score(model, pictures, passes=passes, seed=seed)) for seed in range(5)]
            share = 100 * np.mean([one != other for one, other in combinations(runs, 2)])
            work_done = f"Retinopathy, -T {passes}: % of {len(runs[0])} flags that two seeds disagree on"
            yield Result(f"{work_done}, over ten pairs", [share], most=most)
        x = np.random.default_rng(0).normal(size=(48, 3, 224, 224)).astype(np.float32)
        scorer = mcdcli.Scorer(model, passes="auto", threads=1)
        ours, *theirs = seconds_each([partial(scorer.score, x), *plain_passes(model, x)], self.rounds)
        yield Result("Retinopathy, -T auto: cost in plain passes", [ours / min(theirs)], most=1.15)

    def stop_digits(self) -> Iterator[Result]:
        model, x = self._digits
        yield from self._stopping(
            "Digit CNN",
            model,
            {"task": "multiclass"},
            lambda scorer, count=None: scorer.score(x[:count]).to_arrow(),
        )

    def stop_text(self) -> Iterator[Result]:
        table = pa.table({"text": self._sentences})
        yield from self._stopping(
            "DistilBERT",
            _downloaded(DISTILBERT),
            {"text_column": "text"},
            lambda scorer, count=None: scorer.score_inputs(table[:count]),
        )

    def stop_peers(self) -> Iterator[Result]:
        assert self._digits
        with ExitStack() as stack:
            ours, peers = (
                stack.enter_context(start_contestants(python, self.folder, self.threads))
                for python in (sys.executable, self.peers)
            )

            def ask(kind: str, batch: int, count: int):
                home = peers if kind in PEERS else ours
                print(json.dumps(["digits", kind, batch, count]), file=home.stdin, flush=True)
                return json.loads(home.stdout.readline())

            settings = {
                kind: best_setting(TRAINED["digits"], "digits", kind, ask) for kind in ("stop early", *PEERS)
            }
            turns = [
                {kind: ask(kind, *each)[0] for kind, each in settings.items()} for _ in range(self.rounds)
            ]
        speed = {kind: statistics.median(turn[kind] for turn in turns) for kind in settings}
        print(
            "Digit CNN, items per second: " + ", ".join(f"{kind} {each:,.0f}" for kind, each in speed.items())
        )
        best = max(PEERS, key=speed.get)
        yield Result(
            f"Digit CNN, --stop-early: speed-up over {best}", [speed["stop early"] / speed[best]], least=10
        )

    def only_last(self) -> Iterator[Result]:
        import transformers

        folder = _downloaded(DISTILBERT)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        ids = [tokenizer(text, return_tensors="np")["input_ids"] for text in self._sentences]
        network = transformers.AutoModelForSequenceClassification.from_pretrained(folder, **_PLAIN)
        plain = plain_session(
            export_plain(_Logits(network), torch.from_numpy(ids[0]), self.folder / "bert.onnx", [0, 1])
        )
        # The yardstick also takes the texts of one length together, and so needs no padding.
        alike = [
            np.concatenate([each for each in ids if each.size == size])
            for size in {each.size for each in ids}
        ]
        scorer, table = (
            mcdcli.Scorer(folder, text_column="text", only_dropout="last", threads=1),
            pa.table({"text": self._sentences}),
        )
        ours, theirs = seconds_each(
            [partial(scorer.score_inputs, table), lambda: [plain.run(None, {"x": x}) for x in alike]],
            self.rounds,
        )
        yield Result("DistilBERT, --only-dropout last: cost in plain passes", [ours / theirs], most=1.1)

        # This one was trained with none, so it is given a rate in every block.
        rates = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
        network = transformers.AutoModelForImageClassification.from_pretrained(
            _downloaded(VIT), **rates, **_PLAIN
        )
        network.save_pretrained(self.folder / "vit")
        x = np.random.default_rng(0).normal(size=(6, 1, 3, 224, 224)).astype(np.float32)
        plain = plain_session(
            export_plain(_Logits(network), torch.from_numpy(x[0]), self.folder / "vit.onnx", [0])
        )
        scorer = mcdcli.Scorer(self.folder / "vit", only_dropout="last", threads=1)
        ours, theirs = seconds_each(
            [partial(scorer.score, x[:, 0]), lambda: [plain.run(None, {"x": each}) for each in x]],
            self.rounds,
        )
        yield Result("ViT-B/16, --only-dropout last: cost in plain passes", [ours / theirs], most=1.1)

    def _stopping(
        self, title: str, model: Path, settings: dict, score: Callable[..., pa.Table]
    ) -> Iterator[Result]:
        reference = flags(score(mcdcli.Scorer(model, **settings, **REFERENCE)))
        differ, seconds, passes = {False: [], True: []}, {False: 0.0, True: 0.0}, []
        for seed in SEEDS:
            for stop_early in (False, True):
                scorer = mcdcli.Scorer(model, **settings, seed=seed, stop_early=stop_early, threads=1)
                score(scorer, 2)  # loads it
                start = time.process_time()
                rows = score(scorer)
                seconds[stop_early] += time.process_time() - start
                differ[stop_early].append(100 * (flags(rows) != reference).mean())
            passes.append(rows["passes"].to_numpy().mean())
        yield Result(f"{title}: % of {len(reference):,} referred at T = 500", [100 * reference.mean()])
        yield Result(f"{title}, --stop-early: passes an item", [np.mean(passes)], most=8)
        yield Result(
            f"{title}, --stop-early: time against T = 20", [seconds[True] / seconds[False]], most=0.45
        )
        usual = round(np.mean(differ[False]), 2)
        yield Result(f"{title}, T = 20: % of flags unlike T = 500", [usual])
        yield Result(f"{title}, --stop-early: the same", [np.mean(differ[True])], most=round(usual + 1, 2))

    @cached_property
    def _sentences(self) -> list[str]:
        with (self.data / "tables" / "sst2.csv").open(newline="") as file:
            return [row["text"] for row in csv.DictReader(file)][:SENTENCES]

    @cached_property
    def _digits(self) -> tuple[Path, np.ndarray]:
        """Trained for one epoch on MNIST; and its first test digits."""
        spec, mnist = TRAINED["digits"], np.load(self.data / "mnist" / "mnist.npz")
        x, test = (torch.from_numpy(mnist[name]).float().div(255)[:, None] for name in ("x_train", "x_test"))
        if not (self.folder / "digits.onnx").exists():
            torch.manual_seed(0)
            network, labels = spec.make(), torch.from_numpy(mnist["y_train"]).long()
            batches = torch.randperm(len(x)).split(128)
            optimizer = torch.optim.AdamW(network.parameters())
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=len(batches))
            for rows in batches:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(network(x[rows]), labels[rows]).backward()
                optimizer.step()
                schedule.step()
            save_files("digits", network.eval(), test[: spec.items], self.folder)
        return self.folder / "digits.onnx", test[: spec.items].numpy()


_PLAIN = {"use_kernels": False, "attn_implementation": "eager"}


class _Logits(torch.nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self[0](x).logits


def _downloaded(name: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(
            name, allow_patterns=["config.json", "*_config.json", "vocab.txt", "model.safetensors"]
        )
    )
