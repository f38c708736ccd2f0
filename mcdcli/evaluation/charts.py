"""The evaluation page's charts, each as the text of an SVG element."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from statistics import NormalDist
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

from mcdcli.evaluation.assessment import ONE_PASS, Found
from mcdcli.metrics.outcomes import Outcomes
from mcdcli.metrics.ranking import Ranking
from mcdcli.metrics.weighted import binned_reliability, reliability
from mcdcli.sampling.figures import UncertaintyStats
from mcdcli.types import Array

BLUE, ORANGE, GREY, RED, BLACK, GREEN = "#1d5fb8", "#c2610c", "#6b7480", "#c22f3e", "#2a2f36", "#1a8a5a"
# Each stands for a colour of the page's, so that the charts follow its theme.
_INK, _SOFT, _EDGE, _GRID, _PAPER = "#1b222c", "#4a5360", "#aab2bd", "#e9ecf0", "#fffffe"
_THEMED = {BLUE: "accent", ORANGE: "orange", GREY: "soft", RED: "bad", BLACK: "ink", GREEN: "good"}
_THEMED |= {_INK: "ink", _SOFT: "soft", _EDGE: "edge", _GRID: "line", _PAPER: "card"}
Measures = Mapping[str, Array]
_POINTS = 400
_MOST_REFERRED = 0.8  # beyond that, the few items left make the error swing wildly
_SETTLED = 0.1  # the share of a curve's height below which it looks flat
_CROWDED = 0.5  # with this share of the items in the first bar, a histogram shows little
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mcdcli",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _EDGE,
    "axes.facecolor": "none",
    "axes.labelcolor": _INK,
    "figure.facecolor": "none",
    "text.color": _INK,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": _GRID,
    "legend.frameon": False,
    "lines.linewidth": 2,
    "xtick.color": _SOFT,
    "ytick.color": _SOFT,
}


@contextmanager
def _figure(width: float = 5.4, height: float = 3.9) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width, height), layout="constrained")


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    drawn = "<svg" + text.getvalue().partition("<svg")[2]
    return re.sub("|".join(_THEMED), lambda colour: f"var(--{_THEMED[colour[0]]})", drawn)


def _start(curves: list[Array]) -> int:
    """Return a place just before the first curve rises. With few mistakes, that is near the right end."""
    highest, count = np.max(curves, axis=0), len(curves[0])
    rise = int(np.argmax(highest > _SETTLED * highest[-1]))
    return max(rise - max((count - rise) // 4, 5), 0)


def risk_coverage(dropout: Outcomes, plain: Outcomes, scores: Measures, best: str) -> str:
    regression, count = dropout.are_values, len(dropout.loss)
    lines: list[Any] = [(best, dropout, scores[best], {"color": BLUE, "zorder": 3})]
    if "risk" in scores and best != "risk":
        lines.append(("risk", dropout, scores["risk"], {"color": GREEN}))
    if ONE_PASS in scores:
        lines.append(("one plain pass", plain, scores[ONE_PASS], {"color": ORANGE}))
    lines += [
        ("at random", dropout, np.zeros(count), {"color": GREY, "linestyle": "--", "linewidth": 1.3}),
        ("best possible", dropout, dropout.loss, {"color": GREY, "linestyle": ":", "linewidth": 1.3}),
    ]
    risks = [Ranking(values).risk_curve(outcomes.loss) for _, outcomes, values, _ in lines]
    # The very first items swing wildly, and nobody refers nineteen items in twenty.
    first = count // 20
    if not regression and dropout.loss.any():
        first = max(first, _start([risk[first:] for risk in risks[:-2]]) + first)
    kept = np.unique(np.linspace(first, count - 1, _POINTS).astype(int))
    with _figure() as figure:
        axes = figure.subplots()
        for (label, _, _, style), risk in zip(lines, risks, strict=True):
            axes.plot(
                (kept + 1) / count, np.sqrt(risk[kept]) if regression else risk[kept], label=label, **style
            )
        axes.set_xlim(0 if first == count // 20 else (first + 1) / count, 1)
        axes.set_xlabel("Coverage: the share not referred")
        axes.set_ylabel("RMSE among them" if regression else "Mistakes among them")
        axes.set_ylim(0, None if dropout.loss.any() else 0.01)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        if not regression:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        figure.legend(loc="outside upper center", ncols=3, columnspacing=1, handlelength=1.4, fontsize=9)
        return _svg(figure)


def workload(outcomes: Outcomes, scores: Measures, found: Found) -> str:
    """Draw the error among the rest against the share referred; in a binary task also misses and false alarms."""
    measure, rule = found["workload"]["measure"], found["workload"].get("rule", {})
    count, ranking = len(outcomes.loss), Ranking(scores[measure])
    most = min(max(_MOST_REFERRED, rule.get("refer_rate", 0)) * count, count - 1)
    kept = count - np.unique(np.linspace(0, most, _POINTS).astype(int))
    referred, error = 1 - kept / count, ranking.risk_curve(outcomes.loss)[kept - 1]
    title, key = ("RMSE of the rest", "rmse") if outcomes.are_values else ("Wrong among the rest", "error")
    error = np.sqrt(error) if outcomes.are_values else error
    # Each part has a title, its curve, that of referring at random, and the figure of the rule in force.
    parts = [(title, error, np.full(len(kept), error[0]), rule.get(key))]
    if (positive := outcomes.positive) is not None:
        for title, key, among in (
            ("Missed, of all positives", "missed", positive),
            ("False alarms, of all negatives", "false_alarms", ~positive),
        ):
            total = max(among.sum(), 1)
            left = ranking.risk_curve(outcomes.loss * among)[kept - 1] * kept / total
            parts.append((title, left, left[0] * (1 - referred), rule[key] / total if rule else None))
    with _figure(11 if len(parts) > 1 else 5.4, 3.2) as figure:
        figure.subplots(1, len(parts))
        for axes, (title, curve, at_random, of_rule) in zip(figure.axes, parts, strict=True):
            axes.plot(referred, curve, color=BLUE, zorder=3, clip_on=False, label=f"by {measure}")
            axes.plot(referred, at_random, color=GREY, linestyle="--", linewidth=1.3, label="at random")
            if of_rule is not None:
                dot: Any = {"color": ORANGE, "zorder": 4, "clip_on": False, "label": "the rule in force"}
                axes.plot([rule["refer_rate"]], [of_rule], "o", **dot)
            axes.set(xlabel="Workload: the share referred", ylabel=title, xlim=(0, None))
            axes.set_ylim(0, 1.15 * max(curve.max(), of_rule or 0) or 0.01)
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            if not outcomes.are_values:
                axes.yaxis.set_major_formatter(lambda share, _: f"{share * 100:g}%")
        lines, labels = figure.axes[0].get_legend_handles_labels()
        figure.legend(lines, labels, loc="outside upper center", ncols=3, fontsize=9)
        return _svg(figure)


def _diagonal(axes: Any, left: float, bottom: float, xlabel: str, ylabel: str) -> None:
    """Draw the line of perfect calibration, on axes from these least values up to 100%."""
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1.3, label="perfect")
    across, up = (0.04 * max(1 - least, 0.01) for least in (left, bottom))
    axes.set(xlim=(left - across, 1 + across), ylim=(bottom - up, 1 + up), xlabel=xlabel, ylabel=ylabel)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1))


def reliability_diagram(dropout: Outcomes, plain: Outcomes) -> str:
    with _figure() as figure:
        axes, lowest, worst = figure.subplots(), 0.99, 0.99
        for label, outcomes, colour, order in (
            ("mean of the passes", dropout, BLUE, 4),
            ("one plain pass", plain, ORANGE, 3),
        ):
            if outcomes.pixel_bins is not None:
                bins = binned_reliability(outcomes.pixel_bins[:, 0])
            else:
                assert outcomes.confidence is not None
                bins = reliability(outcomes.confidence, 1 - outcomes.loss)
            sizes = 10 + 150 * np.sqrt(bins.items / bins.items.sum())
            axes.plot(bins.confidence, bins.accuracy, color=colour, linewidth=1.3, label=label, zorder=order)
            axes.scatter(
                bins.confidence, bins.accuracy, sizes, colour, edgecolors=_PAPER, zorder=order, clip_on=False
            )
            lowest, worst = min(lowest, bins.confidence.min()), min(worst, bins.accuracy.min())
        right = f"{'Answers' if dropout.pixel_bins is None else 'Pixels'} that were right"
        _diagonal(axes, lowest, min(lowest, worst), "Confidence in the answer", right)
        figure.legend(loc="outside upper center", ncols=3, fontsize=9)
        return _svg(figure)


def interval_reliability(figures: UncertaintyStats, truth: Array) -> str:
    misfit = np.sort(
        (np.abs(truth - figures.values["mean"]) / np.sqrt(figures.values["total"] + 1e-100)).ravel()
    )
    levels = np.linspace(0.01, 0.99, 99)
    half_widths = [NormalDist().inv_cdf(0.5 + level / 2) for level in levels]
    with _figure() as figure:
        axes = figure.subplots()
        axes.plot(
            levels, np.searchsorted(misfit, half_widths) / len(misfit), color=BLUE, label="normal intervals"
        )
        _diagonal(axes, 0, 0, "Level of the interval", "True values inside it")
        figure.legend(loc="outside upper center", ncols=2, fontsize=9)
        return _svg(figure)


def _bars(values: Array) -> tuple[Array, bool]:
    """Return a histogram's edges, and whether they are logarithmic: most items of a good model lie near 0."""
    counts, edges = np.histogram(values, 20)
    if counts[0] < _CROWDED * len(values) or edges[0] < 0 or not (values > 0).any():
        return edges, False
    low = np.clip(np.quantile(values, 0.05), edges[-1] / 1e6, edges[-1] / 100)
    return np.geomspace(low, edges[-1], 21), True


def distributions(dropout: Outcomes, scores: Measures, foreign: Measures | None, best: str) -> str:
    if dropout.are_values:
        bad = dropout.loss > np.quantile(dropout.loss, 0.8)
        words = "the rest", "the fifth with the largest errors"
    else:
        bad, words = dropout.loss > 0, ("right", "wrong")
    names = [n for n in dict.fromkeys((best, "std", "mutual_information", "entropy")) if n in scores][:3]
    with _figure(11, 3.1) as figure:
        for name, axes in zip(
            names, figure.subplots(1, len(names), squeeze=False, sharey=True)[0], strict=True
        ):
            groups = [(words[0], scores[name][~bad], BLUE), (words[1], scores[name][bad], RED)]
            groups += [("foreign", foreign[name], BLACK)] if foreign else []
            edges, is_logarithmic = _bars(np.concatenate([values for _, values, _ in groups]))
            for label, values, colour in groups:
                shares = np.histogram(values.clip(edges[0], edges[-1]), edges)[0] / max(len(values), 1)
                label = f"{label} ({len(values):,})" if name == names[0] else ""
                axes.stairs(shares, edges, fill=True, color=colour, alpha=0.15, linewidth=0)
                axes.stairs(shares, edges, color=colour, linewidth=1.6, label=label)
            if is_logarithmic:
                axes.set_xscale("log")
                axes.xaxis.set_major_locator(LogLocator(numticks=5))
                axes.xaxis.set_major_formatter("{x:g}")
                axes.minorticks_off()
            axes.set_xlabel(f"{name} (logarithmic)" if is_logarithmic else name)
            axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        figure.axes[0].set_ylabel("Share of each kind")
        figure.legend(loc="outside upper center", ncols=3, fontsize=9)
        return _svg(figure)
