"""The pipeline that made some results, rebuilt from their record."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.models.files import model_hash
from mcdcli.models.gpu.choosing import first_device, needs_gpu
from mcdcli.models.hub.export import with_own_tokenizer
from mcdcli.models.modules import SavedModule, is_module
from mcdcli.review.options import ReportOptions
from mcdcli.sampling.masks import MASK_VERSION
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.scoring.record import RunRecord, basis_of, figure_settings
from mcdcli.settings import Policy, Settings
from mcdcli.settings.loading import load_settings
from mcdcli.settings.policy import INT8
from mcdcli.upgrade.figures import with_old_figures

# Files of which a record holds only a hash, and the setting that names each.
_FILES = {"scaler": "scaler", "tokenizer": "tokenizer", "models": "ensemble"}


@contextmanager
def scored_pipeline(options: ReportOptions, record: RunRecord, config: Settings) -> Iterator[Pipeline]:
    """Open the model as `score` did, or refuse one that did not make these results.

    Files that the record knows by their hash come from the options, `config`, or else the model's own settings file.
    """
    if record.inferred:
        raise UsageError(
            "--explain needs the .record or .state file that score -o writes beside the results, which is "
            "missing or locked, or they were edited since. Score again with -o."
        )
    given = {name: getattr(options, name) for name in _FILES.values() if getattr(options, name)}
    config = replace(config, **given)
    if not is_module(options.explain):
        yield _opened(options.explain, record, config)
        return
    with SavedModule(options.explain, None, record.basis) as saved:
        yield _opened(saved.path, record, config)


def _opened(model: Path, record: RunRecord, config: Settings) -> Pipeline:
    basis = record.basis
    if model_hash(model) != basis["models"][0]:
        raise UsageError(f"--explain {model} is not the model that scored these results; name that one.")
    own = load_settings(model, None, {})
    settings = _as_recorded(own, record, config)
    calibrated = replace(config, model_folder=own.model_folder) if config.policy else own
    calibrated = with_old_figures(model, with_own_tokenizer(model, calibrated))
    settings = replace(
        with_own_tokenizer(model, settings),
        own_text_configuration=calibrated.own_text_configuration,
        trims_texts=calibrated.trims_texts,
    )
    found = basis_of(settings, [basis["models"][0], *map(model_hash, settings.ensemble)], MASK_VERSION)
    for name, setting in _FILES.items():
        if basis.get(name) not in (None, found.get(name)):
            raise UsageError(
                f"--explain needs the {setting} that these results were scored with; give report the --{setting} "
                "or the --config that score had."
            )
    settings = settings.with_layer("upgrade", calibrated.layers.get("upgrade", {}))
    settings = replace(settings, policy=_figures_of_policy(record, calibrated.policy))
    _check_device(settings)
    return Pipeline(model, settings)


def _check_device(settings: Settings) -> None:
    """Refuse in report's own words, since those of score name flags that it lacks."""
    if not needs_gpu(settings):
        return
    try:
        first_device(settings)
    except UsageError as error:
        flag = "--fast-decode" if settings.decodes_on_cuda else f"--precision {settings.precision}"
        raise UsageError(
            f"These results were scored with {flag} on a GPU, and --explain needs one to repeat them. Run report "
            "where score ran, with MCDCLI_DEVICE unset, or leave out --explain."
        ) from error


def _as_recorded(own: Settings, record: RunRecord, config: Settings) -> Settings:
    """Return settings that give the recorded figures, and that ask nothing more of the inputs."""
    basis, recorded = record.basis, record.settings
    values: dict[str, Any] = figure_settings(record)
    needed = {"scaler": "scaler" in basis, "tokenizer": recorded.text_column, "ensemble": basis["models"][1:]}
    values |= {name: getattr(config, name) or getattr(own, name) for name in needed if needed[name]}
    values["features"] = tuple(record.features)
    values["ignore_columns"] = (*recorded.ignore_columns, *filter(None, [recorded.case_column]))
    settings = Settings(model_folder=own.model_folder, held_decoder=basis.get("decoder", "cpu"))
    return settings.with_layer("file", values).with_layer("variable", own.layers["variable"])


def _figures_of_policy(record: RunRecord, given: Policy | None) -> Policy:
    """Return a policy with what alters the figures, and none of the checks."""
    basis = record.basis
    int8 = given.int8 if given and INT8 in basis else None
    if basis.get(INT8) != (int8 and int8.hash):
        raise UsageError(
            "--explain needs the int8 trunk of these results; give --config the policy that score had."
        )
    return Policy(
        tuple(basis["models"]),
        basis["mask_version"],
        temperature=basis.get("temperature", 1),
        int8=int8,
        decoder=basis.get("decoder"),
    )
