"""What the example programs share: their options, training only once, and exporting."""

import argparse
import copy
import hashlib
import sys
import warnings
from pathlib import Path

import numpy as np
import platformdirs
import torch
from torch import nn

DEFAULT_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def option_parser(description, *, data=True):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    if data:
        parser.add_argument(
            "--data", type=Path, default=DEFAULT_DATA, metavar="DIR", help="default: ../shared/data"
        )
    parser.add_argument(
        "--work",
        type=Path,
        default=platformdirs.user_cache_path("mcdcli-examples"),
        metavar="DIR",
        help="trained models are kept here, and used again; default: %(default)s",
    )
    parser.add_argument("--figures", type=Path, metavar="DIR", help="default: the work folder")
    parser.add_argument("--json", action="store_true", help="print the results as one JSON object")
    return parser


def start(parser, *needed, arguments=None):
    """Read the options and set torch up. `needed` names the files that must be under --data."""
    options = parser.parse_args(arguments)
    for name in needed:
        if not (options.data / name).exists():
            parser.error(f"{options.data / name} is missing; --help says where it is published")
    options.figures = options.figures or options.work
    for folder in (options.work, options.figures):
        folder.mkdir(parents=True, exist_ok=True)
    # These networks are too small to gain from more threads, and one thread makes the sums repeatable.
    torch.set_num_threads(1)
    # Weight decay drives unused weights into the subnormal range, where arithmetic is many times slower.
    torch.set_flush_denormal(True)
    return options


def once(work, make, *arguments):
    """`make(*arguments)`, seeded, or what the same call gave in an earlier run: tensors, alone or nested."""
    key = hashlib.sha256()
    for each in arguments:
        is_array = isinstance(each, np.ndarray | torch.Tensor)
        key.update(np.ascontiguousarray(each).tobytes() if is_array else repr(each).encode())
    path = work / f"{make.__name__}-{key.hexdigest()[:16]}.pt"
    if not path.exists():
        torch.manual_seed(0)
        torch.save(make(*arguments), path.with_suffix(".partial"))
        path.with_suffix(".partial").replace(path)
    return torch.load(path)


def export_onnx(model, example, path):
    """Only dropout is left in training mode: in eval mode the exporter would remove it."""
    model = copy.deepcopy(model)
    for module in model.modules():
        module.training = isinstance(module, nn.Dropout)
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            (example,),
            path,
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
            opset_version=17,
            training=torch.onnx.TrainingMode.PRESERVE,
            dynamo=False,
        )
    return path


def mean_and_error(values):
    """The mean and its standard error, as the paper reports them."""
    return float(np.mean(values)), float(np.std(values) / np.sqrt(len(values)))


def print_table(title, header, rows):
    """As Markdown; floats get three decimals."""
    print(f"{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.3f}' if isinstance(cell, float) else str(cell) for cell in row)} |")
    print()


def progress(text):
    print(text, file=sys.stderr, flush=True)
