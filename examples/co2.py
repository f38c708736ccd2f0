"""Extrapolate the Mauna Loa CO₂ record with ReLU and with TanH, and compare 10 passes with 1,000.

DIR/co2/co2.csv holds Keeling and Whorf's weekly readings (columns date and co2), as statsmodels ships them:
https://www.statsmodels.org/stable/datasets/generated/co2.html
"""

import json

import numpy as np
import torch
from figures import BLUE, GREY, ORANGE, new_figure, save_figure
from torch import nn
from workbench import export_onnx, once, option_parser, print_table, start

import mcdcli

SEEN_UNTIL = 1980
RATE = 0.1
WIDTH = 256
ACTIVATIONS = {"ReLU": nn.ReLU, "TanH": nn.Tanh}
RUNS = (("ReLU", 1000), ("TanH", 1000), ("ReLU", 10), ("TanH", 10))


def read_record(path):
    """Years, with their fraction, and parts per million."""
    date, ppm = np.genfromtxt(path, delimiter=",", skip_header=1).T
    years = date // 10_000 + (date // 100 % 100 - 1) / 12 + (date % 100 - 1) / 365.25
    return years[np.isfinite(ppm)], ppm[np.isfinite(ppm)]


def network(activation):
    """Four hidden layers. The input has no dropout: it is a single number."""
    layers = []
    for inputs in (1, WIDTH, WIDTH, WIDTH):
        layers += [nn.Linear(inputs, WIDTH), ACTIVATIONS[activation](), nn.Dropout(RATE)]
    return nn.Sequential(*layers, nn.Linear(WIDTH, 1))


def train_curve(x, y, activation, steps):
    model = network(activation)
    optimizer = torch.optim.Adam(model.parameters(), weight_decay=1e-6, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        rows = torch.randint(len(x), (64,))
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    return model.state_dict()


def draw(axes, years, ppm, scores):
    for width, shade in ((2, 0.15), (1, 0.25)):
        band = scores.mean - width * scores.std, scores.mean + width * scores.std
        axes.fill_between(years, *band, color=BLUE, alpha=shade, lw=0, label=f"± {width} std")
    seen = years < SEEN_UNTIL
    axes.plot(years[seen], ppm[seen], color=GREY, lw=0.6, label="trained on")
    axes.plot(years[~seen], ppm[~seen], color=ORANGE, lw=0.6, label="not seen")
    axes.plot(years, scores.mean, color=BLUE, label="mean")
    axes.axvline(SEEN_UNTIL, color=GREY, ls=":", lw=1)


def main(arguments=None):
    parser = option_parser(__doc__)
    parser.add_argument("--steps", type=int, default=4000)
    options = start(parser, "co2/co2.csv", arguments=arguments)
    years, ppm = read_record(options.data / "co2" / "co2.csv")
    seen = years < SEEN_UNTIL
    x, y = (torch.tensor((v - v[seen].mean()) / v[seen].std()).float()[:, None] for v in (years, ppm))

    files = {}
    for activation in ACTIVATIONS:
        model = network(activation)
        model.load_state_dict(once(options.work, train_curve, x[seen], y[seen], activation, options.steps))
        files[activation] = export_onnx(model, x[:2], options.work / "co2" / f"{activation}.onnx")

    figure, results = new_figure(8, 5), {}
    panels = figure.subplots(2, 2, sharex=True, sharey=True)
    for axes, (activation, passes) in zip(panels.flat, RUNS, strict=True):
        units = {"target_mean": ppm[seen].mean(), "target_std": ppm[seen].std()}
        scores = mcdcli.Scorer(files[activation], task="regression", passes=passes, **units).score(x.numpy())
        error = abs(scores.mean - ppm)
        name = f"{activation}, T = {passes:,}"
        results[name] = {
            "rmse_seen": np.sqrt(np.mean(error[seen] ** 2)),
            "rmse_unseen": np.sqrt(np.mean(error[~seen] ** 2)),
            "std_seen": scores.std[seen].mean(),
            "std_at_end": scores.std[-1],
            "unseen_in_band": np.mean((error < 2 * scores.std)[~seen]),
        }
        draw(axes, years, ppm, scores)
        axes.set(title=name, ylabel="CO₂ (ppm)")
        axes.label_outer()
    panels[0, 0].legend(loc="upper left")
    save_figure(figure, options.figures / "co2.png")

    if options.json:
        print(json.dumps(results, indent=2))
    else:
        header = ["Run", "RMSE, seen", "RMSE, unseen", "Mean std, seen", "Last std", "Unseen within 2 std"]
        print_table("CO₂, in ppm", header, [[name, *found.values()] for name, found in results.items()])


if __name__ == "__main__":
    main()
