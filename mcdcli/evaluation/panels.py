"""An evaluation's figures as panels: tables of text, for the terminal and the page alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from mcdcli.evaluation.assessment import (
    ONE_PASS,
    RANDOM,
    SECOND_OPINION,
    SHARES,
    Found,
    leading,
    noun_of,
    task_of,
)
from mcdcli.evaluation.conclusions import count_share, has_few_mistakes, share_text

_PER_MILLE = "per mille"
# For each metric: its heading, and how its values are written.
_METRICS = {
    "dice": ("Dice", ".3f"),
    "iou": ("IoU", ".3f"),
    "accuracy": ("Accuracy", ".1%"),
    "sensitivity": ("Sensitivity", ".1%"),
    "specificity": ("Specificity", ".1%"),
    "precision": ("Precision", ".1%"),
    "auc": ("AUC", ".3f"),
    "pr_auc": ("PR-AUC", ".3f"),
    "nll": ("NLL", ".3f"),
    "brier": ("Brier score", ".3f"),
    "ece": ("ECE", ".3f"),
    "foreground_ece": ("Foreground ECE", ".3f"),
    "rmse": ("RMSE", ".4g"),
    "log_likelihood": ("Log-likelihood", ".3f"),
    "coverage": ("Interval coverage", ".1%"),
    "interval_width": ("Interval width", ".4g"),
    "aurc": ("AURC", _PER_MILLE),
    "augrc": ("AUGRC", _PER_MILLE),
    "error_auroc": ("Error AUROC", ".3f"),
    "auroc": ("AUROC", ".3f"),
}
_SPELLED_OUT = {
    "IoU": "intersection over union",
    "AUC": "area under the receiver operating characteristic (ROC) curve",
    "PR-AUC": "area under the precision-recall curve",
    "NLL": "negative log-likelihood",
    "ECE": "expected calibration error",
    "RMSE": "root mean squared error",
    "AURC": "area under the risk-coverage curve",
    "AUGRC": "area under the generalised risk-coverage curve",
    "AUROC": "area under the receiver operating characteristic curve",
}
_OF_KEPT = ("dice", "accuracy", "sensitivity", "specificity", "auc", "rmse")


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""


@dataclass(frozen=True)
class Panel:
    key: str
    title: str
    note: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    marked: int | None = None  # the row of the best measure


def display_name(measure: str) -> str:
    return {ONE_PASS: "one plain pass", RANDOM: "at random"}.get(measure, measure)


def _heading(found: Found, metric: str) -> str:
    """Return a metric's heading. A segmentation's accuracy is the share of its images that are no mistake."""
    if "min_dice" in found and metric == "accuracy":
        return f"Share with Dice {found['min_dice']:g} or more"
    if "min_dice" in found and metric in ("nll", "brier", "ece"):
        return f"Pixel {_METRICS[metric][0]}"
    return _METRICS[metric][0]


def cell_of(figures: Found, metric: str, signed: bool = False, form: str | None = None) -> Cell:
    form, sign = form or _METRICS[metric][1], "+z" if signed else "z"

    def text(value: float) -> str:
        if form == _PER_MILLE:
            return format(value * 1000, f"{sign}.2f")
        return share_text(value) if form == ".1%" and not signed else format(value, sign + form)

    if figures.get(metric) is None:
        return Cell("-")
    ends = [text(end).rstrip("%") for end in figures.get(f"{metric}_interval") or ()]
    return Cell(text(figures[metric]), " to ".join(ends) if len(set(ends)) > 1 else "")


def count_cell(count: int, total: int) -> Cell:
    return Cell(f"{count:,} of {total:,}" + (f" ({count_share(count, total)})" if total else ""))


def panels_of(found: Found) -> list[Panel]:
    panels = [_overall(found), _measures(found)]
    panels += [_referral(found, metric) for metric in _OF_KEPT if metric in found]
    if len(found.get("classes", ())) > 1:
        panels.append(_classes(found))
    if "lowest_dice" in found:
        panels.append(_lowest(found))
    if "ood" in found:
        panels.append(_foreign(found["ood"], found["alike_measures"]))
    if "groups" in found:
        panels.append(_groups(found))
    left = dict(_SPELLED_OUT)
    for at, panel in enumerate(panels):  # each abbreviation, under the first table that has it
        words = " ".join([*panel.headings, *(row[0].text for row in panel.rows)]).split()
        spelled = [f"{short}: {left.pop(short)}." for short in list(left) if short in words]
        panels[at] = replace(panel, note=" ".join([panel.note, *spelled]).strip())
    return panels


def _overall(found: Found) -> Panel:
    plain, gain = found[ONE_PASS], found["minus_one_pass"]
    forms = dict.fromkeys(("nll", "brier", "ece"), ".4f") if "dice" in found else {}  # most pixels are easy
    rows = [
        [
            Cell(_heading(found, key)),
            *(cell_of(each, key, each is gain, forms.get(key)) for each in (found, plain, gain)),
        ]
        for key in _METRICS
        if key in found
    ]
    if task_of(found).per_pixel:
        note = (
            "NLL, Brier score and ECE judge the pixels' probabilities: lower is better. Foreground ECE is of the "
            "pixels that were called foreground, which the background would otherwise drown."
        )
    elif task_of(found).predicts_classes:
        note = "NLL, Brier score and ECE judge the probabilities: lower is better."
    elif noise := found.get("fitted_noise_std"):
        note = (
            "No noise was given, so it was fitted to these labels: "
            f"--noise-std {','.join(f'{each:.4g}' for each in noise)} gives score the same intervals."
        )
    else:
        note = "A higher log-likelihood is better."
    headings = ["", f"mean of {found['passes']} passes", display_name(ONE_PASS), "difference"]
    return Panel("overall", "With nothing referred", note, headings, rows)


def _measures(found: Found) -> Panel:
    alike, regression = found["alike_measures"], not task_of(found).predicts_classes
    measures = {name: each for name, each in found["measures"].items() if name not in alike}
    metrics = [each for each in ("aurc", "augrc", "error_auroc") if each in measures[RANDOM]]
    baseline = ONE_PASS if ONE_PASS in measures else RANDOM
    form = ".4g" if regression else None
    rows = [
        [
            Cell(display_name(name)),
            *(cell_of(figures, metric, form=form) for metric in metrics),
            cell_of(figures.get(f"minus_{baseline}", {}), "augrc", True, form),
        ]
        for name, figures in measures.items()
    ]
    note = (
        "AURC and AUGRC sum up the squared error that is left as more items are referred: lower is better."
        if regression
        else "AURC and AUGRC, in thousandths, sum up the mistakes that are left as more items are referred: "
        "lower is better. Error AUROC is the chance that a mistake looks less sure than a right answer."
    )
    for name in dict.fromkeys(alike.values()):
        note += f" Ranking as {name} does: {', '.join(other for other in alike if alike[other] == name)}."
    if "dice" in found:
        note += " One plain pass goes by the Dice that its own probabilities expect."
    if SECOND_OPINION in measures and not found["risk_in_use"]:
        note += (
            " The second opinion, risk, is a trial, each item judged by a fit to others; it is not marked."
        )
    is_open = found["best_measure"] == RANDOM or has_few_mistakes(found)
    best = None if is_open else list(measures).index(found["best_measure"])
    headings = ["", *(_METRICS[metric][0] for metric in metrics), f"AUGRC less {baseline.replace('_', ' ')}"]
    title = f"How well each measure finds {'large errors' if regression else 'mistakes'}"
    return Panel("measures", title, note, headings, rows, best)


def _referral(found: Found, metric: str) -> Panel:
    names = [
        name
        for name in dict.fromkeys((leading(found), SECOND_OPINION, ONE_PASS, RANDOM))
        if name in found["measures"]
    ]
    rows = [
        [Cell(f"{share:.0%}"), *(cell_of(found["measures"][name]["referred"][at], metric) for name in names)]
        for at, share in enumerate(SHARES)
    ]
    title = f"{_heading(found, metric)} on the {noun_of(found)} not referred"
    return Panel("referral", title, "", ["referred", *map(display_name, names)], rows)


def _classes(found: Found) -> Panel:
    rows = [
        [Cell(name), Cell(f"{each['items']:,}"), cell_of(each, "dice"), cell_of(each, "iou")]
        for name, each in found["classes"].items()
    ]
    note = "Each over the images whose mask or prediction has the class."
    return Panel("classes", "By class", note, ["", "Images", "Dice", "IoU"], rows)


def _lowest(found: Found) -> Panel:
    rows = [
        [
            Cell(each["id"]),
            cell_of(each, "dice"),
            cell_of(each, "dice_spread", form=".3f"),
            Cell("yes" if each["refer"] else "no"),
        ]
        for each in found["lowest_dice"]
    ]
    return Panel(
        "lowest", "The images with the lowest Dice", "", ["", "Dice", "dice_spread", "Referred"], rows
    )


def _foreign(ood: Found, alike: Mapping[str, str]) -> Panel:
    measures = {
        name: each
        for name, each in ood["measures"].items()
        if name not in alike or abs(each["auroc"] - ood["measures"][alike[name]]["auroc"]) >= 5e-4
    }
    headings = ["", "AUROC"]
    rows = [[Cell(display_name(name)), cell_of(each, "auroc")] for name, each in measures.items()]
    if ONE_PASS in measures:
        headings.append("less one pass")
        for row, each in zip(rows, measures.values(), strict=True):
            row.append(cell_of(each.get("minus_one_pass", {}), "auroc", signed=True))
    note = "The chance that a foreign item looks more uncertain than an ordinary one."
    for name in (name for name in measures if ood.get(f"{name}_in_use") is False):
        note += f" {name.title()} is a trial of calibrate --{name}, fitted on half of the labelled items."
    best = max(measures, key=lambda name: measures[name]["auroc"])
    title = f"How well each measure tells the {ood['items']:,} foreign items apart"
    marked = list(measures).index(best) if measures[best]["auroc"] > 0.5 else None
    return Panel("foreign", title, note, headings, rows, marked)


def _headline_metrics(found: Found) -> list[str]:
    """Name the metrics that sum an evaluation up, the main one first."""
    if task_of(found).per_pixel:
        return ["dice", "accuracy"]
    wanted = ("rmse", "coverage", "accuracy", "sensitivity", "specificity", "ece")
    return [each for each in wanted if each in found]


def _groups(found: Found) -> Panel:
    regression, best = not task_of(found).predicts_classes, leading(found)
    metrics = _headline_metrics(found)
    ranked = "augrc" if regression else "error_auroc"
    rows = []
    for name, group in found["groups"].items():
        count = group.get("cases", group["items"])
        cells = [Cell(name), Cell(f"{count:,}"), *(cell_of(group, metric) for metric in metrics)]
        cells.append(cell_of(group["measures"][best], ranked, form=".4g" if regression else None))
        if "rule" in found:
            cells += [
                Cell(f"{group['referred'] / count:.1%}"),
                cell_of(group["not_referred"], metrics[0]),
            ]
        if "missed" in group:
            cells.append(count_cell(group["missed"], group["positives"]))
        rows.append(cells)
    headings = ["", noun_of(found).title(), *(_heading(found, each) for each in (*metrics, ranked))]
    note = f"{_METRICS[ranked][0]} is that of {best}."
    if "rule" in found:
        headings += ["Referred", f"{_METRICS[metrics[0]][0]} of the rest"]
        note += " Referral is by the rule in force."
    if task_of(found).has_positives:
        headings.append("Missed")
        note += " Missed positives are called negative and not referred."
    return Panel("groups", "By group", note, headings, rows)


def rule_in_words(found: Found) -> str | None:
    """Say what the thresholds that `score` would use do to these items."""
    if "rule" not in found:
        return None
    rule, items = found["rule"], found.get("cases", found["items"])
    kind = "The policy" if rule["calibrated"] else "The uncalibrated rule in force"
    words = f"{kind} ({' or '.join(rule['refers']) or 'no threshold'}) refers "
    words += f"{rule['referred']:,} of {items:,} {noun_of(found)} ({share_text(rule['referred'] / items)})"
    if found.get("mistakes"):
        words += f", with {rule['mistakes_referred']:,} of the {found['mistakes']:,} mistakes"
    words += "."
    metric = _headline_metrics(found)[0]
    if rule["referred"] < items:
        words += f" {_METRICS[metric][0]} on the rest: {cell_of(rule['not_referred'], metric).text}."
    if sets := found.get("sets"):
        words += f" Its prediction sets hold the true class for {share_text(sets['coverage'])} of the {noun_of(found)},"
        words += f" with {sets['size']:.2f} classes on average."
    if ood := found.get("ood"):
        words += f" Foreign items referred: {ood['referred']:,} of {ood['items']:,}"
        words += f" ({share_text(ood['referred'] / ood['items'])})."
    return words
