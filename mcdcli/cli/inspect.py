"""`mcdcli inspect`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from mcdcli import api
from mcdcli.cli.options import AsJson, Config, Debug, Model, Quiet, with_flags
from mcdcli.outputs.terminal import aligned, printable

_FORMATS = {
    "folder": "folder, exported to ONNX",
    "onnx": "ONNX",
    "torchscript": "TorchScript",
    "pt2": "torch.export (.pt2)",
}


@with_flags
def inspect(
    model: Model,
    as_json: AsJson = False,
    config: Config = None,
    quiet: Quiet = False,
    debug: Debug = False,
    **flags: Any,
) -> None:
    """Show what a model is, where its dropout sits, and what to type next.

    Example: mcdcli inspect model.onnx --dropout 0.2 --dropout-at linear
    """
    facts = api.inspect(model, config, **flags)
    print(json.dumps(facts, indent=2) if as_json else "\n".join(map(printable, _lines(facts))))


def _shape(sizes: Sequence[int | None] | None) -> str:
    return "unknown" if sizes is None else "x".join(str(size or "?") for size in sizes) or "1"


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    yield f"Model    {facts['model']} ({_FORMATS[facts['format']]})"
    yield from (_input(source, facts["item_shape_assumed"]) for source in facts["inputs"])
    for output in facts["outputs"]:
        kind = f", {facts['output_kind']}" if facts["output_kind"] else ""
        words = f"shape per item {_shape(facts['output_shape'])}{kind}" if output["used"] else "not used"
        yield f"Output   {output['name']}: {words}"
    yield f"Task     {_task(facts)}"
    rows = [(each["words"], each["status"], each["source"]) for each in facts["declared"]]
    yield from (f"{'' if at else 'Declared':9}{line}" for at, line in enumerate(aligned(rows)))
    yield f"Layers   {_some([layer['name'] for layer in facts['layers']]) or 'none with weights'}"
    yield from _dropout(facts)
    if facts["dropout_sites"] and facts["share_run_once"] is not None:
        once, passes, cost = min(facts["share_run_once"], 0.999), facts["passes"], facts["cost"]
        yield f"Work     {once:.1%} runs once, so {passes:,} passes cost about {cost:.2f} plain ones"
    if facts["engine"]:
        yield f"Engine   {facts['engine']}{'' if facts['batches'] else ', one item at a time'}"
    yield from (f"Warning  {words}" for words in facts["warnings"])
    yield from ("", "To score:", f"  {facts['command']}")
    yield from ("", *facts["advice"]) if facts["advice"] else ()


def _input(source: dict[str, Any], assumed: bool) -> str:
    words = f"Input    {source['name']}: {source['dtype']}, shape per item {_shape(source['item_shape'])}"
    if assumed and "tried_at" in source:
        words += f" (tried at {_shape(source['tried_at'])})"
    known = source.get("categories", ())
    return words + (f", one of {_some(list(map(repr, known[0])))}" if len(known) == 1 else "")


def _task(facts: dict[str, Any]) -> str:
    if facts["task"] is None:
        return "the file does not say"
    assumed = " (assumed from several unsquashed outputs)" if facts["task_assumed"] else ""
    return f"{facts['task']}{assumed}" + (f": {_some(facts['classes'])}" if facts["classes"] else "")


def _some(names: Sequence[str]) -> str:
    if len(names) <= 12:
        return ", ".join(names)
    return f"{', '.join(names[:3])}, ..., {', '.join(names[-3:])} ({len(names)} in all; --json lists them)"


def _dropout(facts: dict[str, Any]) -> Iterator[str]:
    sites = facts["dropout_sites"]
    yield f"Dropout  {len(sites) or 'no'} site{'' if len(sites) == 1 else 's'}"
    rows = [
        (
            site["name"],
            f"rate {site['rate']:g}",
            site["kind"],
            f"mask {_shape(site['shape'])}",
            "inserted" * site["inserted"],
        )
        for site in sites
    ]
    yield from (" " * 9 + line for line in aligned(rows))
    yield from (f"         stays off at {words}" for words in facts["inactive_dropout"])
