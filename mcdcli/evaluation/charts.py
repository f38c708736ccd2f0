"""The evaluation page's charts, each as the text of an SVG element."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from statistics import NormalDist
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mcdcli.evaluation.assessment import ONE_PASS
from mcdcli.evaluation.metrics import reliability
from mcdcli.labels.outcomes import Outcomes
from mcdcli.labels.ranking import Ranking
from mcdcli.records import Array
from mcdcli.sampling.figures import Figures

BLUE, ORANGE, GREY, RED, BLACK, GREEN = "#1d5fb8", "#c2610c", "#6b7480", "#c22f3e", "#2a2f36", "#1a8a5a"
Measures = Mapping[str, Array]
_POINTS = 400
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mcdcli",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab2bd",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ecf0",
    "legend.frameon": False,
    "lines.linewidth": 2,
    "xtick.color": "#4a5360",
    "ytick.color": "#4a5360",
}


@contextmanager
def _figure(width: float = 5.4, height: float = 3.9) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width, height), layout="constrained")


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]


def risk_coverage(dropout: Outcomes, plain: Outcomes, scores: Measures, best: str) -> str:
    regression, count = dropout.confidence is None, len(dropout.loss)
    # The very first items swing wildly, and nobody refers nineteen items in twenty.
    kept = np.unique(np.linspace(count // 20, count - 1, _POINTS).astype(int))
    lines: list[Any] = [
        (best, dropout, scores[best], {"color": BLUE, "zorder": 3}),
        *(
            [("risk", dropout, scores["risk"], {"color": GREEN})]
            if "risk" in scores and best != "risk"
            else []
        ),
        *([("one plain pass", plain, scores[ONE_PASS], {"color": ORANGE})] if ONE_PASS in scores else []),
        ("at random", dropout, np.zeros(count), {"color": GREY, "linestyle": "--", "linewidth": 1.3}),
        ("best possible", dropout, dropout.loss, {"color": GREY, "linestyle": ":", "linewidth": 1.3}),
    ]
    with _figure() as figure:
        axes = figure.subplots()
        for label, outcomes, values, style in lines:
            risk = Ranking(values).risk_curve(outcomes.loss)[kept]
            axes.plot((kept + 1) / count, np.sqrt(risk) if regression else risk, label=label, **style)
        axes.set(xlim=(0, 1), xlabel="Coverage: the share of items not referred")
        axes.set_ylabel("RMSE among them" if regression else "Mistakes among them")
        axes.set_ylim(0, None if dropout.loss.any() else 0.01)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        if not regression:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        figure.legend(loc="outside upper center", ncols=3, columnspacing=1, handlelength=1.4, fontsize=9)
        return _svg(figure)


def _diagonal(axes: Any, start: float, xlabel: str, ylabel: str) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1.3, label="perfect")
    axes.set(xlim=(start, 1.02), ylim=(-0.03, 1.04), xlabel=xlabel, ylabel=ylabel)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))


def reliability_diagram(dropout: Outcomes, plain: Outcomes) -> str:
    with _figure() as figure:
        axes, lowest = figure.subplots(), 0.5
        for label, outcomes, colour, order in (
            ("mean of the passes", dropout, BLUE, 4),
            ("one plain pass", plain, ORANGE, 3),
        ):
            assert outcomes.confidence is not None
            bins = reliability(outcomes.confidence, 1 - outcomes.loss)
            sizes = 10 + 150 * np.sqrt(bins.items / len(outcomes.loss))
            axes.plot(bins.confidence, bins.accuracy, color=colour, linewidth=1.3, label=label, zorder=order)
            axes.scatter(
                bins.confidence, bins.accuracy, sizes, colour, edgecolors="white", zorder=order, clip_on=False
            )
            lowest = min(lowest, bins.confidence.min())
        _diagonal(axes, max(lowest - 0.03, 0), "Confidence in the answer", "Answers that were right")
        figure.legend(loc="outside upper center", ncols=3, fontsize=9)
        return _svg(figure)


def interval_reliability(figures: Figures, truth: Array) -> str:
    misfit = np.sort(
        (np.abs(truth - figures.values["mean"]) / np.sqrt(figures.values["total"] + 1e-100)).ravel()
    )
    levels = np.linspace(0.01, 0.99, 99)
    reach = [NormalDist().inv_cdf(0.5 + level / 2) for level in levels]
    with _figure() as figure:
        axes = figure.subplots()
        axes.plot(levels, np.searchsorted(misfit, reach) / len(misfit), color=BLUE, label="normal intervals")
        _diagonal(axes, 0, "Level of the interval", "True values inside it")
        figure.legend(loc="outside upper center", ncols=2, fontsize=9)
        return _svg(figure)


def distributions(dropout: Outcomes, scores: Measures, foreign: Measures | None, best: str) -> str:
    if dropout.confidence is None:
        bad, words = (
            dropout.loss > np.quantile(dropout.loss, 0.8),
            ("the rest", "the fifth with the largest errors"),
        )
    else:
        bad, words = dropout.loss > 0, ("right", "wrong")
    names = [n for n in dict.fromkeys((best, "std", "mutual_information", "entropy")) if n in scores][:3]
    with _figure(11, 3.1) as figure:
        for name, axes in zip(
            names, figure.subplots(1, len(names), squeeze=False, sharey=True)[0], strict=True
        ):
            groups = [(words[0], scores[name][~bad], BLUE), (words[1], scores[name][bad], RED)]
            groups += [("foreign", foreign[name], BLACK)] if foreign else []
            edges = np.histogram_bin_edges(np.concatenate([values for _, values, _ in groups]), 20)
            for label, values, colour in groups:
                shares = np.histogram(values, edges)[0] / max(len(values), 1)
                label = f"{label} ({len(values):,})" if name == names[0] else ""
                axes.stairs(shares, edges, fill=True, color=colour, alpha=0.15, linewidth=0)
                axes.stairs(shares, edges, color=colour, linewidth=1.6, label=label)
            axes.set_xlabel(name)
            axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        figure.axes[0].set_ylabel("Share of each group")
        figure.legend(loc="outside upper center", ncols=3, fontsize=9)
        return _svg(figure)
