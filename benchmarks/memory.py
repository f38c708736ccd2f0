"""Peak memory of `mcdcli score` on an input and on one ten times as large.

    python benchmarks/memory.py [WORD ...]

Words choose the runs whose names hold them.
Needs about 1.5 GB of temporary space. Exits 1 if a peak grows by more than the target.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

SAMPLES = Path(__file__).resolve().parent.parent / "sample_models"
TARGET = 1.25
# One row group, the hardest case for a reader. The noise keeps it from compressing to nothing.
TO_PARQUET = """
import sys, numpy, pyarrow, pyarrow.csv, pyarrow.parquet
table, rng = pyarrow.csv.read_csv(sys.argv[1]), numpy.random.default_rng(0)
for at in range(1, 31):
    noisy = table[at].to_numpy() * rng.normal(1, 0.01, len(table))
    table = table.set_column(at, table.column_names[at], pyarrow.array(noisy.astype("float32")))
pyarrow.parquet.write_table(table, sys.argv[2], row_group_size=len(table))
"""
TO_ARRAYS = """
import sys, numpy
source, count, path, how = sys.argv[1:]
rows, rng = numpy.loadtxt(source, delimiter=",", skiprows=1, usecols=range(1, 31)), numpy.random.default_rng(0)
x = (numpy.resize(rows, (int(count), 30)) * rng.normal(1, 0.01, (int(count), 30))).astype("float32")
if how == "folder":
    for at, item in enumerate(x):
        numpy.save(f"{path}/item_{at:06}.npy", item)
elif path.endswith(".npz"):
    numpy.savez_compressed(path, x=numpy.asarray(x, order=how), id=numpy.arange(len(x)))
else:
    numpy.save(path, numpy.asarray(x, order=how))
"""
# Averages the embeddings of a text's tokens, with dropout on each.
TEXT_MODEL = """
import sys, tokenizers, torch
class Averaging(torch.nn.Sequential):
    def forward(self, input_ids):
        return self[2](self[1](self[0](input_ids)).mean(1)).softmax(1)
network = Averaging(torch.nn.Embedding(100, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 2))
torch.onnx.export(
    network, (torch.ones(2, 9).long(),), f"{sys.argv[1]}/text.onnx", input_names=["input_ids"], dynamo=False,
    dynamic_axes={"input_ids": [0, 1]}, training=torch.onnx.TrainingMode.TRAINING,
)
words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{at}": at for at in range(100)}, "w0"))
words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
words.save(f"{sys.argv[1]}/tokenizer.json")
"""


def make_texts(folder: Path, count: int) -> Path:
    """Of 3 to 60 words; and their model."""
    subprocess.run([sys.executable, "-W", "ignore", "-c", TEXT_MODEL, folder], check=True)
    (folder / "text.toml").write_text('text-column = "text"\n')
    texts = cycle([" ".join(f"w{at * size % 100}" for at in range(size)) for size in range(3, 61)])
    with (folder / "texts.csv").open("w") as file:
        file.write("id,text\n")
        file.writelines(f"T{at},{text}\n" for at, text in enumerate(islice(texts, count)))
    return folder / "texts.csv"


def make_csv(folder: Path, count: int) -> Path:
    header, *rows = (SAMPLES / "cancer" / "patients.csv").read_text().splitlines(keepends=True)
    cells = cycle(row.partition(",")[2] for row in rows)
    with (folder / "rows.csv").open("w") as file:
        file.write(header)
        file.writelines(f"P{at},{rest}" for at, rest in enumerate(islice(cells, count)))
    return folder / "rows.csv"


def make_parquet(folder: Path, count: int) -> Path:
    # In another process: on Linux a child's peak starts from its parent's size.
    path = folder / "rows.parquet"
    subprocess.run([sys.executable, "-c", TO_PARQUET, make_csv(folder, count), path], check=True)
    return path


def make_json_lines(folder: Path, count: int) -> Path:
    header, *rows = (
        line.split(",") for line in (SAMPLES / "cancer" / "patients.csv").read_text().splitlines()
    )
    cells = cycle(json.dumps(dict(zip(header[1:31], map(float, row[1:31]), strict=True)))[1:] for row in rows)
    with (folder / "rows.jsonl").open("w") as file:
        file.writelines(f'{{"id": "P{at}", {rest}\n' for at, rest in enumerate(islice(cells, count)))
    return folder / "rows.jsonl"


def make_arrays(name: str, how: str, folder: Path, count: int) -> Path:
    """`how` is the order, C or F; or folder, for one item a file."""
    if how == "folder":
        (folder / name).mkdir()
    source = SAMPLES / "cancer" / "patients.csv"
    subprocess.run([sys.executable, "-c", TO_ARRAYS, source, str(count), folder / name, how], check=True)
    return folder / name


def make_images(folder: Path, count: int) -> Path:
    """All in one folder, whose names must be held for sorting."""
    pictures = cycle([path.read_bytes() for path in sorted((SAMPLES / "digits" / "images").glob("*.png"))])
    (folder / "images").mkdir()
    for at in range(count):
        (folder / "images" / f"scan_{at:06}.png").write_bytes(next(pictures))
    return folder / "images"


def measured(*arguments: object) -> tuple[float, str]:
    """One command's peak in MiB, and all that it printed."""
    command = [sys.executable, "-m", "mcdcli", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        said = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{arguments[0]} exited with {process.returncode}:\n{said}")
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), said


def peak_mib(model: str, make: Callable[[Path, int], Path], count: int, suffix: str) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        file = (folder if model == "text" else SAMPLES / model) / f"{model}.onnx"
        peak, summary = measured("score", file, make(folder, count), "-o", folder / f"out.{suffix}")
    if f"{count:,} scored" not in summary:
        sys.exit(f"The run did not score {count:,} items:\n{summary}")
    return peak


def main() -> int:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    cases = [
        ("CSV to CSV", "cancer", make_csv, 200_000, "csv"),
        ("Parquet to Parquet", "cancer", make_parquet, 200_000, "parquet"),
        ("PNG files to CSV", "digits", make_images, 10_000, "csv"),
        ("JSON Lines to CSV", "cancer", make_json_lines, 100_000, "csv"),
        (".npy to CSV", "cancer", partial(make_arrays, "x.npy", "C"), 200_000, "csv"),
        ("Compressed .npz to CSV", "cancer", partial(make_arrays, "x.npz", "C"), 200_000, "csv"),
        (
            "Compressed .npz, Fortran order, to CSV",
            "cancer",
            partial(make_arrays, "x.npz", "F"),
            200_000,
            "csv",
        ),
        (".npy files to CSV", "cancer", partial(make_arrays, "items", "folder"), 10_000, "csv"),
        ("Texts in CSV to CSV", "text", make_texts, 30_000, "csv"),
    ]
    cases = [case for case in cases if not sys.argv[1:] or any(word in case[0] for word in sys.argv[1:])]
    print("| Run | Items | Peak, MiB | Items | Peak, MiB | Ratio |\n|---|---|---|---|---|---|")
    worst = 0.0
    for label, model, make, count, suffix in cases:
        peak_mib(model, make, 100, suffix)  # so that neither measured run fills the model cache
        small, large = (peak_mib(model, make, items, suffix) for items in (count, 10 * count))
        worst = max(worst, large / small)
        print(
            f"| {label} | {count:,} | {small:.0f} | {10 * count:,} | {large:.0f} | {large / small:.2f} |",
            flush=True,
        )
    print(f"\nTarget: at most {TARGET} times. {'Met' if worst <= TARGET else 'MISSED'}.")
    return int(worst > TARGET)


if __name__ == "__main__":
    sys.exit(main())
