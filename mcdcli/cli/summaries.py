"""What the commands print for a reader, from the results of the API."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mcdcli.cli.messages import wrapped
from mcdcli.cli.progress import per_second
from mcdcli.outputs.terminal import aligned, printable
from mcdcli.scoring.tally import Tally, counted

if TYPE_CHECKING:
    from mcdcli.evaluation.panels import Panel
    from mcdcli.settings.commands import Invocation

_CHOICES_WIDTH = 100
_FORMATS = {
    "folder": "folder, exported to ONNX",
    "weights": "weights, exported to ONNX",
    "onnx": "ONNX",
    "torchscript": "TorchScript",
    "pt2": "torch.export (.pt2)",
}


def of_score(tally: Tally, seconds: float, incremental: bool) -> str:
    if incremental and not tally.items:
        return "Nothing new to score."
    counts = [f"{tally.scored:,} scored"]
    if tally.referred:
        counts.append(f"{tally.referred:,} referred ({tally.referred / tally.items:.0%})")
    elif tally.decides:
        counts.append("0 referred")
    if tally.spot_checks:
        counts.append(f"{tally.spot_checks:,} more picked for a spot check")
    counts.append(f"{tally.failed:,} failed")
    items = counted(tally.items, "new item" if incremental else "item")
    return f"{items}: {', '.join(counts)}, in {seconds:.1f} s ({per_second(tally.items / seconds)})."


def after_adapt(found: Mapping[str, Any]) -> list[str]:
    """Say what was written, and how to go on."""
    if not found["files"]:
        return []
    wrote = f"\nWrote {' and '.join(found['files'])}, from {counted(found['learnt_from'], 'labelled item')}."
    if found["set_aside"]:
        return [
            f"{wrote} {found['set_aside']:,} more are set aside to calibrate on.",
            f"Next: {found['next']}",
        ]
    return [f"{wrote} None is set aside, so label others at random.", f"Then: {found['next']}"]


def of_calibrate(found: Mapping[str, Any]) -> str:
    names = ("promise", "condition", "rule", "evidence", "groups", "misses")
    paragraphs = [found[name] for name in names if name in found]
    if found.get("int8", {}).get("used"):
        paragraphs.append(found["int8"]["words"])
    table = [] if found["files"] else [of_choices(found)]
    text = "\n\n".join([*table, *(wrapped(each, _CHOICES_WIDTH) for each in paragraphs + found["advice"])])
    return f"{text}\n  {printable(found['adapt'])}" if "adapt" in found else text


def of_choices(found: Mapping[str, Any]) -> str:
    from mcdcli.calibration.choice_words import table_lines

    opening, *legend = (wrapped(each, _CHOICES_WIDTH) for each in found["legend"])
    commands = [f"  {printable(each['command'])}" for each in found["choices"]]
    table = "\n".join(table_lines(found["choices"]))
    return "\n\n".join(
        [opening, table, *legend, "\n".join(["To write the policy of a row, in the same order:", *commands])]
    )


def of_evaluate(found: Mapping[str, Any], invocation: "Invocation", details: bool) -> str:
    from mcdcli.evaluation.conclusions import conclusions
    from mcdcli.evaluation.main_panels import main_panels
    from mcdcli.evaluation.next_step import next_line
    from mcdcli.evaluation.panels import panels_of, rule_in_words

    cases = f" in {found['cases']:,} cases, which the figures count" if "cases" in found else ""
    what = f"{found['model']} ({found['task']}) on {found['items']:,} labelled items{cases}"
    closing = f"{what}. In brackets: 95% intervals."
    if not details:  # the verdict has counted the items
        closing = "In brackets: 95% intervals. --details prints every figure."
    paragraphs = [
        "\n".join(["Verdict", *map(wrapped, found["opening"])]),
        f"{wrapped(found['next']['words'])}\n  {printable(next_line(found, invocation))}",
        "\n".join(map(wrapped, conclusions(found, details))),
        *map(_panel_text, main_panels(found)),
        "\n".join(map(wrapped, filter(None, [rule_in_words(found), closing]))),
    ]
    return "\n\n".join([*paragraphs, *map(_panel_text, panels_of(found) if details else ())])


def _panel_text(panel: "Panel") -> str:
    rows = [list(panel.headings)]
    rows += [
        [printable(c.text) + (f" [{c.interval}]" if c.interval else "") for c in row] for row in panel.rows
    ]
    lines = [("* " if at - 1 == panel.marked else "  ") + line for at, line in enumerate(aligned(rows))]
    if note := panel.note + (" * marks the best." if panel.marked is not None else ""):
        lines.append(wrapped(note))
    return "\n".join([panel.title, *lines])


def of_inspect(facts: Mapping[str, Any]) -> str:
    lines = [*_model_lines(facts), *_dropout_lines(facts)]
    if facts["engine"]:
        lines.append(f"Engine   {facts['engine']}{'' if facts['batches'] else ', one item at a time'}")
    lines += [f"Warning  {words}" for words in facts["warnings"]]
    lines += ["", "To score:", f"  {facts['command']}"]
    if facts["advice"]:
        lines += ["", *facts["advice"]]
    return "\n".join(map(printable, lines))


def _model_lines(facts: Mapping[str, Any]) -> Iterator[str]:
    yield f"Model    {facts['model']} ({_FORMATS[facts['format']]})"
    for each in facts["inputs"]:
        yield f"Input    {_input(each, facts['item_shape_assumed'])}"
    for output in facts["outputs"]:
        kind = f", {facts['output_kind']}" if facts["output_kind"] else ""
        words = f"shape per item {_shape(facts['output_shape'])}{kind}" if output["used"] else "not used"
        yield f"Output   {output['name']}: {words}"
    yield f"Task     {_task(facts)}"
    rows = [(each["words"], each["status"], each["source"]) for each in facts["declared"]]
    for at, line in enumerate(aligned(rows)):
        yield f"{'' if at else 'Declared':9}{line}"
    yield f"Layers   {_abridged([layer['name'] for layer in facts['layers']]) or 'none with weights'}"


def _dropout_lines(facts: Mapping[str, Any]) -> Iterator[str]:
    sites = facts["dropout_sites"]
    yield f"Dropout  {len(sites) or 'no'} site{'' if len(sites) == 1 else 's'}"
    rows = [
        (
            site["name"],
            f"rate {site['rate']:g}",
            site["kind"],
            f"mask {_shape(site['shape'])}",
            "inserted" if site["inserted"] else "",
        )
        for site in sites
    ]
    for line in aligned(rows):
        yield f"         {line}"
    for words in facts["inactive_dropout"]:
        yield f"         stays off at {words}"
    if sites and facts["share_run_once"] is not None:
        once, passes, cost = min(facts["share_run_once"], 0.999), facts["passes"], facts["cost"]
        yield f"Work     {once:.1%} runs once, so {passes:,} passes cost about {cost:.2f} plain ones"


def _input(spec: Mapping[str, Any], shape_assumed: bool) -> str:
    words = f"{spec['name']}: {spec['dtype']}, shape per item {_shape(spec['item_shape'])}"
    if shape_assumed and "tried_at" in spec:
        words += f" (tried at {_shape(spec['tried_at'])})"
    if len(categories := spec.get("categories", ())) == 1:
        words += f", one of {_abridged(list(map(repr, categories[0])))}"
    return words


def _task(facts: Mapping[str, Any]) -> str:
    if facts["task"] is None:
        return "the file does not say"
    words = str(facts["task"])
    if facts["task_assumed"]:
        words += " (assumed from several outputs with no final activation)"
    if facts["classes"]:
        words += f": {_abridged(facts['classes'])}"
    return words


def _shape(sizes: Sequence[int | None] | None) -> str:
    return "unknown" if sizes is None else "x".join(str(size or "?") for size in sizes) or "1"


def _abridged(names: Sequence[str]) -> str:
    if len(names) <= 12:
        return ", ".join(names)
    return f"{', '.join(names[:3])}, ..., {', '.join(names[-3:])} ({len(names)} in all; --json lists them)"
