"""What the paper left open, measured on MNIST (with Fashion-MNIST as the foreign set) and on IDRiD.

DIR/mnist holds mnist.npz (https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz) and
fashion_mnist.npz (x_test and y_test of https://github.com/zalandoresearch/fashion-mnist). For DIR/idrid, see
retinopathy/prepare.py. Every figure is a mean over networks trained from different seeds.
"""

import json
import warnings
from functools import cache

import numpy as np
import torch
from figures import BLUE, GREY, ORANGE, new_figure, save_figure
from studies import Digits, Retinas
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from workbench import export_onnx, option_parser, print_table, progress, start

import mcdcli

STUDIES = {study.name: study for study in (Digits, Retinas)}
RATE = 0.2  # wherever the rate is not the question; fixed before any result was seen
RATES = (0.05, 0.1, 0.2, 0.5)
MEMBERS = 5
PASSES = (2, 5, 10, 20, 50, 100)
REFERENCE_PASSES = 2000


@cache
def model_file(study, inner_rate, last_rate, seed, share=1):
    path = study.folder / f"{inner_rate}-{last_rate}-{seed}-{share:.3f}.onnx"
    example = torch.from_numpy(study.arrays["test"][:2])
    return export_onnx(study.network(inner_rate, last_rate, seed, share), example, path)


def dropout_share(study, inner_rate):
    """The share of a pass's arithmetic that comes after the first dropout, and so runs T times."""
    model = study.network(inner_rate, RATE, 0, 1).eval()
    cut = next(at for at, layer in enumerate(model) if isinstance(layer, nn.Dropout))

    def operations(layers):
        with FlopCounterMode(display=False) as counter:
            layers(torch.from_numpy(study.arrays["test"][:1]))
        return counter.get_total_flops()

    return 1 - operations(model[:cut]) / operations(model)


def evaluation(study, model, foreign="foreign", **flags):
    settings = study.settings | study.reading | flags
    return mcdcli.evaluate(model, study.inputs["test"], study.labels, ood=study.inputs[foreign], **settings)


def headline(report, *, one_pass=False):
    """The measures are fixed beforehand: picking each row's best would be tuning on the test set."""
    fit = report["one_pass"] if one_pass else report
    doubt, spread = ("one_pass", "one_pass") if one_pass else ("least_confidence", "mutual_information")
    return {name: fit[name] for name in ("accuracy", "nll", "ece")} | {
        "error_auroc": report["measures"][doubt]["error_auroc"],
        "error_auroc_by_spread": report["measures"][spread]["error_auroc"],
        "foreign_auroc": report["ood"]["measures"][doubt]["auroc"],
        "foreign_auroc_by_spread": report["ood"]["measures"][spread]["auroc"],
    }


def compare_methods(study, seed):
    """Ensembles, rates, places and insertion. Cost is arithmetic, in plain passes."""
    shares = {"every layer": dropout_share(study, RATE), "head": dropout_share(study, 0)}

    def row(place, model, passes=20, **flags):
        cost = 1 + (passes - 1) * shares[place]
        return {"cost": cost} | headline(evaluation(study, model, passes=passes, **flags))

    plain, *others = (model_file(study, 0, 0, seed * MEMBERS + member) for member in range(MEMBERS))
    ensemble = evaluation(study, plain, ensemble=others)
    matched = round(1 + (MEMBERS - 1) / shares["every layer"])
    rows = {
        "no dropout, one pass": {"cost": 1} | headline(ensemble, one_pass=True),
        f"ensemble of {MEMBERS}": {"cost": MEMBERS} | headline(ensemble),
        f"every layer, {RATE}, T = {matched}": row(
            "every layer", model_file(study, RATE, RATE, seed), passes=matched
        ),
    }
    for place in shares:
        for rate in RATES:
            rows[f"{place}, {rate}"] = row(
                place, model_file(study, 0 if place == "head" else rate, rate, seed)
            )
    for place, where in (("every layer", study.every_layer), ("head", "last")):
        rows[f"inserted, {place}, {RATE}"] = row(place, plain, dropout=RATE, dropout_at=where)
    return rows


def compare_inputs(study, seed):
    """Does `aleatoric` answer to poor inputs, and `epistemic` to unseen ones and to less training data?"""

    def row(model, name):
        scores = mcdcli.Scorer(model, **study.settings).score(study.arrays[name])
        found = {"accuracy": np.mean(scores.prediction == study.truth) if name != "foreign" else None}
        found |= {column: getattr(scores, column).mean() for column in ("aleatoric", "epistemic", "refer")}
        apart = evaluation(study, model, foreign=name)["ood"]["measures"] if name != "test" else None
        return found | {f"{m}_auroc": apart and apart[m]["auroc"] for m in ("aleatoric", "epistemic")}

    rows = {name: row(model_file(study, RATE, RATE, seed), name) for name in study.arrays}
    for part in (4, 16):
        rows[f"test, trained on 1/{part}"] = row(model_file(study, RATE, RATE, seed, 1 / part), "test")
    return rows


def compare_passes(study, seed):
    """How far T passes are from very many, over up to 500 items and ten sets of masks."""
    model, x = model_file(study, RATE, RATE, seed), study.arrays["test"][:500]

    def score(passes, mask_seed):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*would suffice")  # too few passes are the point here
            return mcdcli.Scorer(model, passes=passes, seed=mask_seed, **study.settings).score(x)

    reference, rows = score(REFERENCE_PASSES, 100), {}
    for passes in PASSES:
        runs = [score(passes, mask_seed) for mask_seed in range(10)]
        rows[str(passes)] = {
            "mean_error": np.sqrt(np.mean([(run.mean - reference.mean) ** 2 for run in runs])),
            "independent_masks": np.sqrt(reference.epistemic.mean() / passes),  # by theory
            "std_error": np.sqrt(np.mean([(run.std - reference.std) ** 2 for run in runs])),
            "referral_changed": np.mean([run.refer != reference.refer for run in runs]),
        }
    return rows


QUESTIONS = {"methods": compare_methods, "inputs": compare_inputs, "passes": compare_passes}


def over_seeds(question, study, seeds):
    """Row -> column -> the value from each seed."""
    progress(f"{study.name}: {question.__name__}")
    tables = [question(study, seed) for seed in range(seeds)]
    return {
        name: {column: [table[name][column] for table in tables] for column in row}
        for name, row in tables[0].items()
    }


def print_question(title, rows):
    def cell(values):
        if values[0] is None:
            return ""
        mean, half_range = np.mean(values), np.ptp(values) / 2
        return f"{mean:.3f} ± {half_range:.3f}" if half_range else f"{mean:.3g}"

    header = ["", *next(iter(rows.values()))]
    lines = [[name, *map(cell, row.values())] for name, row in rows.items()]
    print_table(f"{title} (mean ± half the range over seeds)", header, lines)


def draw_rates(results):
    columns = {
        "nll": "NLL (lower is better)",
        "error_auroc_by_spread": "AUROC for mistakes",
        "foreign_auroc_by_spread": "AUROC for foreign items",
    }
    figure = new_figure(9, 2.4 * len(results) + 0.3)
    for panels, (name, found) in zip(
        figure.subplots(len(results), 3, squeeze=False), results.items(), strict=True
    ):
        rows = found["methods"]
        for axes, (column, title) in zip(panels, columns.items(), strict=True):
            for place, colour in (("every layer", BLUE), ("head", ORANGE)):
                values = np.array([rows[f"{place}, {rate}"][column] for rate in RATES])
                axes.plot(RATES, values.mean(1), "o-", color=colour, ms=4, label=place)
                axes.fill_between(RATES, values.min(1), values.max(1), color=colour, alpha=0.15, lw=0)
            for label, style in ((f"ensemble of {MEMBERS}", "--"), ("no dropout, one pass", ":")):
                axes.axhline(np.mean(rows[label][column]), color=GREY, ls=style, label=label)
            axes.set(title=f"{name}: {title}", xscale="log", xlabel="dropout rate")
            axes.set_xticks(RATES, map(str, RATES))
            axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def draw_passes(results):
    figure, errors = new_figure(8, 2.9), (0.002, 0.005, 0.01, 0.02, 0.05)
    lines = {
        "mean_error": ("mean", BLUE, "o-"),
        "independent_masks": ("mean, were the masks independent", GREY, ":"),
        "std_error": ("std", ORANGE, "o-"),
    }
    for axes, (name, found) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        for column, (label, colour, style) in lines.items():
            values = [np.mean(row[column]) for row in found["passes"].values()]
            axes.loglog(PASSES, values, style, color=colour, ms=4, label=label)
        axes.set_yticks(errors, map(str, errors))
        axes.set(title=name, xlabel="passes, T", ylabel="root mean squared error")
        axes.set_xticks(PASSES, map(str, PASSES))
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def main(arguments=None):
    parser = option_parser(__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--size", type=float, default=1.0, help="scales the data and the training")
    needed = [file for name in parser.parse_args(arguments).studies for file in STUDIES[name].files]
    options = start(parser, *needed, arguments=arguments)
    results = {}
    for name in options.studies:
        study = STUDIES[name](options.data, options.work, options.size)
        results[name] = {title: over_seeds(each, study, options.seeds) for title, each in QUESTIONS.items()}
    (options.work / "open_questions.json").write_text(json.dumps(results))
    save_figure(draw_rates(results), options.figures / "dropout_rates.png")
    save_figure(draw_passes(results), options.figures / "passes.png")
    if options.json:
        print(json.dumps(results, indent=2))
        return
    for name, found in results.items():
        for title, rows in found.items():
            print_question(f"{name}, {title}", rows)


if __name__ == "__main__":
    main()
