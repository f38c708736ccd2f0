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
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from PIL import Image

import mcdcli
from benchmarks.gpu_cases import CASES, case_of, items_of, made
from benchmarks.gpu_contestants import PRECISIONS, device_flags
from benchmarks.networks import export_onnx, with_dropout_on
from mcdcli.settings.commands import spelled_flags

PARTS = (*CASES, "photographs")
PHOTOGRAPH = Path(__file__).parent.parent / "sample_models/digits/images/photo_flower.jpg"
STOPPING_EARLY, ON_PHOTOGRAPHS = 2.5, (1.8, 4)  # the speed-ups wanted
_CORES_TO_COMPILE = 4


class Race:
    def __init__(self, folder: Path, device: str, small: bool, seconds: float) -> None:
        self._folder, self._device, self._small = folder, device, small
        self._deadline = time.monotonic() + seconds
        self.found: dict[str, dict] = {}

    def write_models(self, names: list[str]) -> None:
        for name in names:
            case, path = case_of(name, self._small), self._folder / name
            network, x = made(case), items_of(case, 2)
            torch.save(network.state_dict(), path.with_suffix(".weights"))
            if ".pt" in case.formats:
                torch.jit.trace(network, x).save(path.with_suffix(".pt"))
            export_onnx(with_dropout_on(network), x, path.with_suffix(".onnx"))

    def contest(self, peers: str, names: list[str]) -> None:
        """Load and compile the models side by side, which takes minutes, and then time one contestant at a time."""
        count = min(len(names), max(len(os.sched_getaffinity(0)) // _CORES_TO_COMPILE, 1))
        commands = [self._contestant(sys.executable, "ours", *names[at::count]) for at in range(count)]
        commands.append(self._contestant(peers, "peers", *names))
        with ExitStack() as stack:
            processes = [stack.enter_context(self._started(each)) for each in commands]
            for process in [each for each in processes if each.stdout.readline()]:
                output, _ = process.communicate("go\n")
                self.found |= {each["key"]: each for each in map(json.loads, output.splitlines())}

    def photographs(self, count: int) -> None:
        """Time the whole commands, from the start of the process. The files are links to 100 that differ."""
        folder, case = self._folder / "photographs", case_of("resnet", self._small)
        folder.mkdir()
        picture = Image.open(PHOTOGRAPH).convert("RGB").resize((868, 510))
        for at in range(count):
            if at < 100:
                picture.crop((at, 0, at + 768, 510)).save(folder / f"{at}.jpg", quality=90)
            else:
                os.link(folder / f"{at % 100}.jpg", folder / f"{at}.jpg")
        model = self._folder / "resnet.onnx"
        mcdcli.Scorer(model, task=case.task, device="cpu").score(items_of(case, 1))  # which fills the cache
        for precision in PRECISIONS:
            flags = {
                "task": "multiclass",
                "pixels": "imagenet",
                "size": case.shape[1],
                "precision": precision,
            }
            flags |= dict.fromkeys(("compile", "fast_decode") if precision == "float16" else (), True)
            command = ["score", model, folder, "-o", self._folder / "ours.csv"]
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
                if seconds := self._seconds_of(each):
                    self.found[f"photographs {who} {precision}"] = {"rate": count / seconds}

    def _contestant(self, python: str, job: str, *names: str) -> list:
        size = "small" if self._small else "full"
        return [python, "-m", "benchmarks.gpu_contestants", job, self._folder, self._device, size, *names]

    def _seconds_of(self, command: list) -> float | None:
        """Time a command, unless it fails or the time is up."""
        start = time.monotonic()
        with self._started(command) as process:
            process.communicate()
        return None if process.returncode else time.monotonic() - start

    @contextmanager
    def _started(self, command: list) -> Iterator[subprocess.Popen]:
        """Start a process that is killed when the time is up."""
        words = list(map(str, command))
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            timer = threading.Timer(self._deadline - time.monotonic(), process.kill)
            timer.start()
            try:
                yield process
            finally:
                timer.cancel()
        if process.returncode:
            print(f"{' '.join(words[1:4])} ended with status {process.returncode}.", file=sys.stderr)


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
        race.write_models(sorted({*names, *["resnet"] * ("photographs" in options.only)}))
        if names:
            race.contest(options.peers, names)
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
