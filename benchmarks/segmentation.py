"""Segmentation: peak memory against the number of images and of passes, and the promise on the example's U-Net.

    python -m benchmarks.segmentation memory [--images 200]
    python -m benchmarks.segmentation promise FOLDER [--trials 1000]

FOLDER is the one that examples/segmentation/train.py filled. Its 2,000 pictures are the population: each trial
calibrates on a sample drawn from them, and applies the rule to them all.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.commands import python
from benchmarks.guarantees import WITH_AREAS, Population, Scenario, print_table
from benchmarks.targets import Result
from mcdcli.calibration.targets import Target
from mcdcli.labels.labelled import attach_labels
from mcdcli.labels.resolve import open_labels
from mcdcli.labels.scored_run import gather, with_areas
from mcdcli.sampling.parts import join
from mcdcli.sampling.sampler import Keep
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.segmentation.truth.options import MaskOptions
from mcdcli.settings import load_settings
from tests.segmentation.study import brightness_model, write_study

SIDE = 512


def memory(few: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = brightness_model(folder / "model.onnx", side=SIDE)
        for count in (8, few, 10 * few):
            write_study(folder / str(count), count, (SIDE, SIDE))

        def peak(count: int, passes: int) -> float:
            inputs = folder / f"{count}/images", "--labels", folder / f"{count}/masks"
            cost = python("-m", "mcdcli", "evaluate", model, *inputs, "-T", passes, "--threads", 2, "--quiet")
            print(
                f"{count:,} images, T = {passes:,}: {cost.peak_memory / 1024:.0f} MiB, {cost.seconds:.0f} s"
            )
            return cost.peak_memory

        ratio = peak(10 * few, 20) / peak(few, 20)
        print(Result(f"evaluate: {10 * few:,} images against {few:,}", [ratio], most=1.25).row())
        print(Result("evaluate: T = 1,000 against T = 20", [peak(8, 1000) / peak(8, 20)], most=1.5).row())


def promise(folder: Path, trials: int) -> None:
    model, parts = folder / "unet.pt", []
    settings = load_settings(model, None, {})
    pipeline = Pipeline(model, with_areas(settings), Keep(pixels=True, signals=("quality",)))
    for name in ("calibration", "test"):
        inputs = [str(folder / name / "images")]
        labels, _ = open_labels(MaskOptions(str(folder / name / "masks")), inputs, settings)
        run = gather(pipeline, inputs, labels, None)
        parts.append(attach_labels(run, labels, settings))
    population = Population(join([p.sampled for p in parts]), join([p.truth for p in parts]), run.task)
    print(f"{population.truth.mean():.1%} of {len(population.truth):,} outlines have a Dice below 0.7.")
    targets = {"error 10%": Target(max_error=0.1), "refer 20%": Target(refer_rate=0.2)}
    print_table(
        [Scenario(name, lambda: population, 1000, each, WITH_AREAS) for name, each in targets.items()], trials
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["memory", "promise"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--trials", type=int, default=1000)
    options = parser.parse_args()
    if options.what == "memory":
        memory(options.images)
    elif options.folder:
        promise(options.folder, options.trials)
    else:
        parser.error("promise needs the example's folder")


if __name__ == "__main__":
    main()
