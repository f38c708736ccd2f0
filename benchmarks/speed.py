"""Every speed target in one run: make bench [ARGS="--only resnet table --data FOLDER"]"""

import argparse
import os
import tempfile
import warnings
from pathlib import Path

from benchmarks.commands import Commands
from benchmarks.driver import many_passes
from benchmarks.engines import race
from benchmarks.int8 import int8
from benchmarks.networks import NETWORKS, write_files
from benchmarks.spending import Spending
from mcdcli.settings import Settings
from mcdcli.settings.cores import available_threads

COMMANDS = ("table", "images", "large_jpegs", "start_up", "memory")
SPENDING = ("auto", "stop_digits", "stop_peers", "stop_text", "only_last")
PARTS = (*NETWORKS, *COMMANDS, *SPENDING, "int8", "dask")
NEEDS = dict.fromkeys(("images", "large_jpegs", "memory", "auto", "int8"), "idrid")
NEEDS |= {"stop_digits": "mnist", "stop_peers": "mnist", "stop_text": "tables", "only_last": "tables"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python that has baal and TorchUncertainty")
    parser.add_argument(
        "--data",
        type=Path,
        default=Path("../shared/data"),
        help="holds idrid/, mnist/mnist.npz and tables/sst2.csv",
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    threads, results = available_threads(Settings()), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["MCDCLI_CACHE_DIR"] = str(folder / "cache")
        for name in NETWORKS:
            if name in options.only or set(options.only) & set(COMMANDS):
                write_files(name, folder)
        for part in options.only:
            if part in NETWORKS:
                results += race(part, folder, options.peers, threads, options.rounds)
            elif part in NEEDS and not (options.data / NEEDS[part]).is_dir():
                print(f"Skipped {part}: no {NEEDS[part]} folder in {options.data}")
            elif part == "int8":
                results += int8(folder, options.data, options.rounds)
            elif part == "dask":
                results += many_passes(folder)
            elif part in SPENDING:
                results += getattr(
                    Spending(folder, options.data, options.peers, threads, options.rounds), part
                )()
            else:
                results += getattr(Commands(folder, options.data, threads), part)()
    print(f"\nT = 20, {threads} threads\n\n| Work | ONNX / TorchScript | Target | |\n|---|---|---|---|")
    print("\n".join(result.row() for result in results))


if __name__ == "__main__":
    main()
