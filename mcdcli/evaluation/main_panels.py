"""The panels that stand beside the verdict: the workloads, and under --group the fitness for each group."""

from mcdcli.evaluation.assessment import Found, noun_of, task_of
from mcdcli.evaluation.fitness import ALL, FEW_ITEMS
from mcdcli.evaluation.panels import Cell, Panel, cell_of, count_cell

_FORMS = {"error": ".1%", "label_error": ".1%", "rmse": ".4g", "dice": ".3f"}
_HEADINGS = {"error": "Wrong", "label_error": "Labels wrong", "rmse": "RMSE", "dice": "Dice"}


def main_panels(found: Found) -> list[Panel]:
    return [_workload(found), *([_groups(found)] if "groups" in found else [])]


def _workload(found: Found) -> Panel:
    task, unit, workload = task_of(found), noun_of(found), found["workload"]
    rows = [[Cell(f"{row['refer_rate']:.0%}"), *_left_by(row, found)] for row in workload["rows"]]
    if row := workload.get("rule"):
        rule = "policy" if found["rule"]["calibrated"] else "rule in force"
        rows.append([Cell(f"{row['refer_rate']:.0%}, by the {rule}"), *_left_by(row, found)])
    headings = ["Referred", "Wrong among the rest" if task.predicts_classes else "RMSE of the rest"]
    note = "" if task.predicts_classes else "RMSE: root mean squared error."
    if task.per_pixel:
        headings.append("Dice of the rest")
        note = f"An image is wrong if its Dice is below {found['min_dice']:g}."
    if task.has_positives:
        headings += ["Missed", "False alarms"]
    elif task.predicts_classes:
        headings.append("Mistakes referred")
    title = f"If the {unit} of highest {workload['measure']} go to a human"
    return Panel("workload", title, note, headings, rows)


def _left_by(row: Found, found: Found) -> list[Cell]:
    task = task_of(found)
    if not task.predicts_classes:
        return [cell_of(row, "rmse")]
    cells = [cell_of(row, "error", form=".1%"), *([cell_of(row, "dice")] if task.per_pixel else [])]
    if task.has_positives:
        return [*cells, *_misses_and_false_alarms(row, found)]
    return [*cells, count_cell(row["mistakes_referred"], found["mistakes"])]


def _misses_and_false_alarms(counts: Found, among: Found) -> list[Cell]:
    return [
        count_cell(counts["missed"], among["positives"]),
        count_cell(counts["false_alarms"], among["negatives"]),
    ]


def _groups(found: Found) -> Panel:
    unit, metric, rows = noun_of(found), found["fitness"]["metric"], []
    for name, group in found["groups"].items():
        fitness = group["fitness"]
        cells = [Cell(name), Cell(f"{group[unit]:,}"), Cell(fitness["verdict"])]
        cells += [cell_of(fitness, key, form=_FORMS[metric]) for key in ("score", "baseline")]
        if "rule" in found:
            cells.append(Cell(f"{group['referred'] / group[unit]:.0%}"))
        rows.append(cells + (_misses_and_false_alarms(group, group) if "missed" in group else []))
    headings = ["", unit.title(), "Verdict", _HEADINGS[metric], "Baseline"]
    note = f"A group's baseline is its own {'mean' if metric == 'rmse' else 'commonest answer'}."
    if found["fitness"]["sample"] != ALL:
        note += f" A verdict needs {FEW_ITEMS} {unit} drawn at random, and then its two figures are of those."
    if "rule" in found:
        headings.append("Referred")
        note += " Referral is by the rule in force."
    if task_of(found).has_positives:
        headings += ["Missed", "False alarms"]
    return Panel("group-fitness", "Fitness by group", note, headings, rows)
