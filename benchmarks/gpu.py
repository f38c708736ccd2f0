"""mcdcli beside baal and a plain loop on a GPU: python -m benchmarks.gpu [--peers PYTHON] [--only PART ...]

Items start in the machine's memory and figures end there, for every contestant. What has not been measured when the
time is up is reported as such. --small runs tiny networks on the CPU, which shows only that the benchmark works.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import mcdcli
from benchmarks.gpu_cases import CASES, case_of, items_of, made
from benchmarks.gpu_contestants import COMPARED, PRECISIONS, device_flags
from benchmarks.networks import export_onnx, with_dropout_on
from mcdcli.settings.commands import spelled_flags

PARTS = (*CASES, "photographs")
PHOTOGRAPH = Path(__file__).parent.parent / "sample_models/digits/images/photo_flower.jpg"
STOPPING_EARLY, ON_PHOTOGRAPHS = 2.5, (1.8, 4)  # the speed-ups wanted


class Race:
    def __init__(self, folder: Path, device: str, small: bool, seconds: float) -> None:
        self._folder, self._device, self._small = folder, device, small
        self._deadline = time.monotonic() + seconds
        self.found: dict[str, dict] = {}

    def prepare(self, names: list[str]) -> None:
        """Write the models, and score a few items on the CPU, which also fills the cache."""
        for name in names:
            case, path = case_of(name, self._small), self._folder / name
            network, x = made(case), items_of(case, 2)
            torch.save(network.state_dict(), path.with_suffix(".weights"))
            if ".pt" in case.formats:
                torch.jit.trace(network, x).save(path.with_suffix(".pt"))
            export_onnx(with_dropout_on(network), x, path.with_suffix(".onnx"))
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._score_on_cpu, names))

    def _score_on_cpu(self, name: str) -> None:
        case = case_of(name, self._small)
        scorer = mcdcli.Scorer(self._folder / f"{name}.onnx", task=case.task, device="cpu")
        np.save(
            self._folder / f"{name}.npy", scorer.score(items_of(case, min(case.items, 320))[:COMPARED]).mean
        )

    def contest(self, python: str, job: str, names: list[str]) -> None:
        _, output = self._run(self._contestant(python, job, *names))
        self.found |= {each["key"]: each for each in map(json.loads, output.splitlines())}

    def photographs(self, count: int) -> None:
        """Time the whole commands, from the start of the process. The files are links to 100 that differ."""
        folder, side = self._folder / "photographs", case_of("resnet", self._small).shape[1]
        folder.mkdir()
        picture = Image.open(PHOTOGRAPH).convert("RGB").resize((868, 510))
        for at in range(count):
            if at < 100:
                picture.crop((at, 0, at + 768, 510)).save(folder / f"{at}.jpg", quality=90)
            else:
                os.link(folder / f"{at % 100}.jpg", folder / f"{at}.jpg")
        for precision in PRECISIONS:
            flags = {"task": "multiclass", "pixels": "imagenet", "size": side, "precision": precision}
            flags |= dict.fromkeys(("compile", "fast_decode") if precision == "float16" else (), True)
            command = ["score", self._folder / "resnet.onnx", folder, "-o", self._folder / "ours.csv"]
            commands = {
                ".onnx": [
                    sys.executable,
                    "-m",
                    "mcdcli",
                    *command,
                    *spelled_flags(flags | device_flags(self._device, self._small)),
                ],
                "plain loop": self._contestant(sys.executable, "by-hand", precision),
            }
            for who, each in commands.items():
                if seconds := self._run(each)[0]:
                    self.found[f"photographs {who} {precision}"] = {"rate": count / seconds}

    def _contestant(self, python: str, job: str, *names: str) -> list:
        size = "small" if self._small else "full"
        return [python, "-m", "benchmarks.gpu_contestants", job, self._folder, self._device, size, *names]

    def _run(self, command: list) -> tuple[float | None, str]:
        """Return a command's seconds, or None if it failed or ran out of time; and what it printed."""
        start = time.monotonic()
        try:
            done = subprocess.run(
                list(map(str, command)), stdout=subprocess.PIPE, timeout=max(self._deadline - start, 0)
            )
        except subprocess.TimeoutExpired as error:
            return None, (error.stdout or b"").decode()
        if done.returncode:
            print(f"{' '.join(done.args[1:4])} ended with status {done.returncode}.", file=sys.stderr)
        return None if done.returncode else time.monotonic() - start, done.stdout.decode()


def rows(found: dict[str, dict], parts: list[str]) -> Iterator[str]:
    """Yield the lines of the table."""
    for part in parts:
        case = CASES.get(part)
        title, wanted = (case.title, case.least) if case else ("The command on photographs", ON_PHOTOGRAPHS)
        for precision, least in zip(PRECISIONS, wanted, strict=True):
            flags = (
                precision if precision == "float32" else "float16, --compile" + ", --fast-decode" * (not case)
            )
            for format in case.formats if case else (".onnx",):
                yield _row(found, f"{title}, {format} | {flags}", f"{part} {format} {precision}", least)
        if part == "vit":
            yield _row(
                found, f"{title}, .onnx | {flags}, --stop-early", "vit .onnx float16 stop", STOPPING_EARLY
            )


def _row(found: dict[str, dict], work: str, key: str, least: float) -> str:
    part, _, precision, *_ = key.split()
    rivals = [
        (each["rate"], kind)
        for kind in ("plain loop", "baal")
        for name, each in found.items()
        if name.startswith(f"{part} {kind} {precision}")
    ]
    if key not in found or not rivals:
        return f"| {work} | | | | {least} | **not measured** | | |"
    ours, (rate, kind) = found[key], max(rivals)
    ratio = ours["rate"] / rate
    extras = f"{ours['difference']} | {ours['passes']:.1f}" if "difference" in ours else "|"
    verdict = "met" if ratio >= least else "**missed**"
    return f"| {work} | {ours['rate']:,.0f} | {rate:,.0f} ({kind}) | {ratio:.2f} | {least} | {verdict} | {extras} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="the Python that has baal")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=465, help="after which nothing more is measured")
    parser.add_argument("--small", action="store_true")
    options, start = parser.parse_args(), time.monotonic()
    device, names = (
        "cpu" if options.small else options.device,
        [name for name in CASES if name in options.only],
    )
    if device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MCDCLI_CACHE_DIR"] = os.path.join(folder, "cache")
        race = Race(Path(folder), device, options.small, options.seconds)
        race.prepare(sorted({*names, *["resnet"] * ("photographs" in options.only)}))
        if names:
            race.contest(options.peers, "peers", names)
            race.contest(sys.executable, "ours", names)
        if "photographs" in options.only:
            race.photographs(10 if options.small else 20_000)
    lines = list(rows(race.found, options.only))
    print(
        "| Work | Flags | Items a second | The best peer's | Speed-up | Wanted | | `mean` from the CPU's | Passes |"
    )
    print("|---" * 9 + "|", *lines, sep="\n")
    card = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    has_baal = any(" baal " in key for key in race.found)
    print(
        f"\n{card}, torch {torch.__version__}, {time.monotonic() - start:.0f} s."
        + " baal did not run." * (not has_baal)
    )
    sys.exit(any("not measured" in line for line in lines))


if __name__ == "__main__":
    main()
