"""The public functions. Each is a command without its printing; keywords are the long flags.

Heavy modules are imported where they are used, since the command's --help comes through here.
"""

import json
import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from inspect import signature
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, cast

from mcdcli.adaptation.options import AdaptOptions
from mcdcli.calibration.targets import Target
from mcdcli.errors import UsageError, noted_warnings
from mcdcli.evaluation.options import EvaluateOptions
from mcdcli.inputs.given import as_inputs
from mcdcli.inputs.kinds import input_kind
from mcdcli.inputs.source import Input
from mcdcli.inspection.first_run import listing_missing_flags
from mcdcli.models.files import check_arch
from mcdcli.models.hub.export import with_own_tokenizer
from mcdcli.models.metadata.resolution import resolve_metadata
from mcdcli.models.modules import SavedModule, is_module
from mcdcli.monitoring.audit.options import AuditOptions
from mcdcli.monitoring.drift import watch_run, watch_runs
from mcdcli.monitoring.gauges import monitored
from mcdcli.outputs.formats import names_format
from mcdcli.outputs.permissions import limited_by
from mcdcli.review.options import ReportOptions
from mcdcli.scoring.destinations import (
    check_destinations,
    check_page,
    files_read,
    settings_files,
    spared_by_policy,
)
from mcdcli.scoring.request import Request, RunOptions, with_kept_columns
from mcdcli.scoring.tally import Tally
from mcdcli.segmentation.truth.options import MaskOptions
from mcdcli.settings import DECLARATIONS, Settings, load_settings
from mcdcli.settings.commands import Invocation
from mcdcli.settings.declarations import NEGATIONS
from mcdcli.settings.options import Declaration, declarations_of, options_of
from mcdcli.settings.values import suggestion
from mcdcli.types import OnProgress
from mcdcli.upgrade.figures import with_old_figures

if TYPE_CHECKING:
    import pyarrow as pa

    from mcdcli.outputs.writers import OpenWriter
    from mcdcli.scoring.incremental.output import Announce

File: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = Any  # a File, or a torch.nn.Module
Function = TypeVar("Function", bound=Callable[..., Any])

_PAGES = {".html", ".htm"}  # a draft such as review.html.new is one too
_log = logging.getLogger("mcdcli")


def _flags(owner: type, without: Collection[str] = ()) -> dict[str, tuple[Declaration, Any]]:
    """Return the flags that a class declares, with their defaults, but for those of some names or effects."""
    return {
        name: (declared, getattr(owner, name))
        for name, declared in declarations_of(owner).items()
        if name not in without and declared.effect not in without
    }


_SETTINGS = _flags(Settings)
_CASE_FLAGS = {name: _SETTINGS[name] for name in ("case", "case_pattern")}
_AREAS = {"areas": _SETTINGS["areas"]}
_NOT_FOR_ADAPT: tuple[str, ...] = (
    "presentation",
    "threshold",
    "spot_check",
    "output_frame",
    "device",
    "engine",
)
_NOT_FOR_ADAPT += ("precision", "compile")
_NOT_FOR_ADAPT += ("stop_early", "dropout_at", "only_dropout", "ensemble", "tau", "noise_std")
# Each command's flags. The command line and the keywords both follow this.
FLAGS = {
    "score": _flags(RunOptions) | _SETTINGS,
    "inspect": _flags(Settings, without=("presentation", "selection", "referral")),
    "evaluate": _flags(EvaluateOptions) | _flags(Settings, without=("presentation", "spot_check")) | _AREAS,
    "adapt": _flags(AdaptOptions) | _flags(Settings, without=_NOT_FOR_ADAPT),
    "calibrate": _flags(MaskOptions)
    | _flags(Target)
    | _flags(Settings, without=("presentation", "threshold", "spot_check"))
    | _AREAS,
    "report": _flags(ReportOptions) | _CASE_FLAGS,
    "audit": _flags(AuditOptions) | _CASE_FLAGS,
}


def _taking_modules(function: Function) -> Function:
    """Let a function whose first argument is a model's path take a live module there too."""

    @wraps(function)
    def run(model: Model, *args: Any, **keywords: Any) -> Any:
        if not is_module(model):
            return function(model, *args, **keywords)
        given = signature(function).bind(model, *args, **keywords).arguments
        with SavedModule(model, given.get("config"), keywords, given.get("inputs")) as saved:
            found = function(saved.path, *args, **keywords)
        return json.loads(saved.named(json.dumps(found))) if isinstance(found, dict) else found

    return cast(Function, run)


@_taking_modules
def score(
    model: Model,
    inputs: Any,
    config: File | None = None,
    *,
    progress: OnProgress | None = None,
    **settings: Any,
) -> "pa.Table":
    """Score the inputs, and return the rows of `mcdcli score`.

    `inputs` is a path or a list of paths; a list of PIL images or of encoded bytes; a pandas, Polars or
    Arrow table, a dict or a list of dicts; or an array or a tensor. Items in memory are numbered from 1,
    unless a table has a column of ids.
    """
    if settings.get("format") and not settings.get("output"):
        raise UsageError("format is that of a file; name one with output, or leave it out.")
    rows, announce = CollectedRows(), lambda lines: print(*lines, sep="\n", flush=True)
    return rows.table(run_score(model, inputs, config, settings, progress, rows.open, announce))


@_taking_modules
def inspect(model: Model, config: File | None = None, **settings: Any) -> dict[str, Any]:
    """Return the object that `mcdcli inspect --json` prints."""
    from mcdcli.inspection.facts import inspect_model

    loaded = _settings("inspect", model, config, settings)
    return _as_json(inspect_model(Path(model), loaded, {"config": config, **settings}))


@_taking_modules
def evaluate(
    model: Model,
    inputs: Any,
    labels: Any,
    config: File | None = None,
    *,
    progress: OnProgress | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Return the object that `mcdcli evaluate --json` prints.

    `labels` is what `--labels` takes; or a mapping from id to label; or a table of ids and labels; or, for
    inputs in memory, a sequence with one label an item. A segmentation's label is a mask: an array or a PIL image.
    """
    from mcdcli.evaluation import run

    with noted_warnings() as warned:
        loaded = _settings("evaluate", model, config, settings)
        given = as_inputs(inputs)
        loaded = _with_metadata(model, given, loaded)
        options = options_of(EvaluateOptions, {"labels": labels, **settings})
        if options.labels is None:
            raise UsageError(
                "evaluate needs --labels: a column, folders, a CSV of ids and labels, or a folder of masks."
            )
        read = [*options.read, *settings_files(Path(model), _path(config), settings.get("classes"))]
        check_destinations(
            [("--html", options.html)], chain(read, files_read(Path(model), given + options.ood, loaded))
        )
        check_page("--html", options.html)
        with (
            listing_missing_flags(Path(model), given, loaded),
            limited_by([*given, *options.ood, *(path for _, path in options.read)]),
        ):
            invocation = Invocation.of(model, given, {"labels": labels, **settings}, config, FLAGS)
            return _as_json(run.evaluate(Path(model), given, loaded, options, progress, warned, invocation))


@_taking_modules
def adapt(
    model: Model,
    inputs: Any,
    labels: Any,
    config: File | None = None,
    *,
    output: File,
    progress: OnProgress | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a new head on the labels, as `mcdcli adapt` does, and return the object that `--json` prints.

    If it has not `gained`, nothing is written, and `files` is empty.
    """
    from mcdcli.adaptation import run

    loaded = _settings("adapt", model, config, settings)
    options = options_of(AdaptOptions, {"labels": labels, **settings})
    spared = list(settings_files(Path(model), _path(config), settings.get("classes")))
    given = as_inputs(inputs)
    loaded = _with_metadata(model, given, loaded)
    with (
        listing_missing_flags(Path(model), given, loaded),
        limited_by([model, *given, *(path for _, path in options.read)]),
    ):
        invocation = Invocation.of(model, given, {"labels": labels, **settings}, config, FLAGS)
        return _as_json(
            run.adapt(Path(model), given, loaded, options, Path(output), progress, invocation, spared)
        )


@_taking_modules
def calibrate(
    model: Model,
    inputs: Any,
    labels: Any = None,
    config: File | None = None,
    *,
    output: File | None = None,
    progress: OnProgress | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Write a policy, as `mcdcli calibrate` does. With no target and no `output`, only list the `choices`.

    Returns `promise`, `condition`, `rule`, `evidence`, any `groups` and, if binary, `misses` in words;
    `threshold`, from measure to limit; the counts `items`, any `cases`, `referred` and `unscored`; the `files`
    written; `advice`; `notes`; and with `int8`, what its trial showed. Labels add `choices`, which the error
    of a refused target has too, and where they apply `error_bound`, `miss_bound` and `false_alarms`.
    """
    from mcdcli.calibration import renewal, run

    loaded = _settings("calibrate", model, config, settings)
    options = options_of(MaskOptions, {"labels": labels, **settings})
    target = renewal.target_of(settings, loaded.superseded, writes=output is not None)
    spared = spared_by_policy(Path(model), _path(config), settings.get("classes"))
    given = as_inputs(inputs)
    loaded = _with_metadata(model, given, loaded)
    with (
        listing_missing_flags(Path(model), given, loaded),
        limited_by([*given, *(path for _, path in options.read)]),
    ):
        invocation = Invocation.of(model, given, {"labels": labels, **settings}, config, FLAGS)
        return run.calibrate(
            Path(model), given, loaded, options, target, _path(output), progress, invocation, spared
        )


def report(
    results: File,
    output: File,
    config: File | None = None,
    *,
    progress: OnProgress | None = None,
    **settings: Any,
) -> list[str]:
    """Write the review page for a results file, or its table of cases. Returns the closing summary."""
    from mcdcli.review import cases, run

    loaded = _settings("report", None, config, settings, only=("classes", *_CASE_FLAGS))
    options = options_of(ReportOptions, settings)
    read = [
        ("the results", results),
        ("the results' state", f"{results}.state"),
        ("the results' record", f"{results}.record"),
        *settings_files(None, _path(config), options.classes),
        *(("the labels", each) for each in options.reviewed),
    ]
    if options.images and options.images.is_file():
        read.append(("the list of pictures", options.images))
    read += [("the scaler", options.scaler), *(("the table", each) for each in options.table)]
    if isinstance(options.explain, Path):
        read += [
            *files_read(options.explain, (), loaded),
            *settings_files(options.explain, None, None),
        ]
    check_destinations([("-o", Path(output))], read)
    check_page("-o", Path(output))
    is_table, suffixes = names_format(Path(output)), Path(str(output).lower()).suffixes
    if not is_table and suffixes and (suffixes[-1] == ".gz" or not _PAGES & {*suffixes}):
        raise UsageError(
            f"report writes no {suffixes[-1]}. Name a page, such as -o review.html, or a table of cases, such "
            "as -o cases.csv."
        )
    with limited_by([results, *options.reviewed, options.images]):
        if is_table:
            return cases.write_cases(Path(results), Path(output), loaded, options)
        return run.report(Path(results), Path(output), loaded, options, progress)


def audit(results: File, labels: Any = None, config: File | None = None, **settings: Any) -> dict[str, Any]:
    """Return the object that `mcdcli audit --json` prints. Its `verdict` is holds, broken or undecided."""
    from mcdcli.monitoring.audit import run

    loaded = _settings("audit", None, config, settings, only=_CASE_FLAGS)
    return _as_json(
        run.audit(Path(results), loaded, options_of(AuditOptions, {"labels": labels, **settings}))
    )


def run_score(
    model: File,
    inputs: Any,
    config: File | None,
    flags: Mapping[str, Any],
    progress: OnProgress | None,
    open_rows: "OpenWriter | None",
    announce: "Announce",
) -> Tally:
    """Score without holding the rows, which the command cannot afford."""
    tally, files = Tally(), {name: flags.get(name) for name in ("output", "metrics_file")}
    with monitored(options_of(RunOptions, files), tally):  # a wrong flag is recorded too
        options, loaded = options_of(RunOptions, flags), _settings("score", model, config, flags)
        given = as_inputs(inputs)
        if not options.incremental:  # there the state file has a say
            loaded = _with_metadata(model, given, loaded)
        request = Request(Path(model), given, with_kept_columns(given, loaded), options)
        read = chain(
            settings_files(request.model, _path(config), flags.get("classes")),
            files_read(request.model, request.inputs, loaded),
        )
        check_destinations(options.destinations, read, folders=[("--maps", loaded.maps)])
        with listing_missing_flags(request.model, given, loaded), limited_by(given):
            if options.incremental:
                from mcdcli.scoring.incremental.update import update

                watch = partial(watch_runs, loaded, tally)
                update(
                    request, tally, watch, progress, open_rows, announce if options.print_referrals else None
                )
            else:
                from mcdcli.scoring import run

                run.score(request, tally, watch_run, progress, open_rows)
    return tally


class CollectedRows:
    """Collects the rows of a run into one table."""

    @contextmanager
    def open(self, schema: "pa.Schema", *_: object) -> Iterator[Self]:
        self._schema, self._batches = schema, list["pa.RecordBatch"]()
        yield self

    def write(self, batch: "pa.RecordBatch") -> None:
        self._batches.append(batch)

    def table(self, tally: Tally) -> "pa.Table":
        """Return the rows. What the command would say in closing goes to the logger."""
        import pyarrow as pa

        for note in tally.notes:
            _log.info(note)
        # The schema may have Parquet's types, and kept cells are text here.
        return pa.Table.from_batches(self._batches, None if self._batches else self._schema)


def _settings(
    command: str,
    model: File | None,
    config: File | None,
    given: Mapping[str, Any],
    only: Collection[str] = DECLARATIONS,
) -> Settings:
    """Load a command's settings from those of its keywords that are among `only`."""
    if unknown := sorted(name for name in given if NEGATIONS.get(name, name) not in FLAGS[command]):
        if any(unknown[0] in flags for flags in FLAGS.values()):
            raise UsageError(f"{unknown[0]} does not apply to {command}; remove it.")
        raise UsageError(
            f"{unknown[0]} is not a setting; the nearest is {suggestion(unknown[0], FLAGS[command])}."
        )
    own = {name: value for name, value in given.items() if NEGATIONS.get(name, name) in only}
    loaded = load_settings(
        _path(model), _path(config), own, keep_policy=command not in ("adapt", "calibrate")
    )
    if command in ("evaluate", "calibrate") and loaded.origin("areas") == "flag" and not loaded.areas:
        raise UsageError(f"{command} needs a segmentation's areas; remove --no-areas.")
    if model is not None:
        check_arch([Path(model), *loaded.ensemble], loaded.arch)
    return with_own_tokenizer(_path(model), loaded)


def _with_metadata(model: File, inputs: Sequence[Input], settings: Settings) -> Settings:
    resolved = resolve_metadata(Path(model), settings, partial(input_kind, inputs, settings))
    return with_old_figures(Path(model), resolved.warned())


def _path(file: File | None) -> Path | None:
    return None if file is None else Path(file)


def _as_json(found: dict[str, Any]) -> dict[str, Any]:
    """Convert to what JSON holds: lists for tuples, and no NumPy numbers."""
    return dict(json.loads(json.dumps(found, allow_nan=False)))
