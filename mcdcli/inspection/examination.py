"""Open a model, try it, and find the flags that scoring still needs."""

from dataclasses import dataclass
from pathlib import Path

from mcdcli.inputs.encoding.flags import check_input_names
from mcdcli.inspection import advice
from mcdcli.inspection.metadata import resolve_leniently
from mcdcli.inspection.trial import Trial, picture_among, try_shapes
from mcdcli.models.graph.marks import refuse_keeping_all
from mcdcli.models.metadata.resolution import Resolved
from mcdcli.models.metadata.statement import IGNORE
from mcdcli.models.network import Network
from mcdcli.sampling.decoder import OutputDecoder
from mcdcli.sampling.loaded_model import input_specs
from mcdcli.sampling.member import Member
from mcdcli.sampling.task_inference import AmbiguousTaskError, infer_decoder
from mcdcli.settings import Settings
from mcdcli.settings.cores import available_threads
from mcdcli.types import InputSpec, Shape
from mcdcli.upgrade.figures import with_old_figures


@dataclass(frozen=True)
class Examination:
    resolved: Resolved
    settings: Settings
    network: Network
    specs: tuple[InputSpec, ...]
    picture: InputSpec | None
    trial: Trial | None
    item_shape: Shape | None
    decoder: OutputDecoder | None
    missing: dict[str, str]  # each flag, as it is typed, with its explanation


def examine(model: Path, settings: Settings) -> Examination:
    resolved = resolve_leniently(model, settings)
    settings = with_old_figures(model, resolved.settings)
    network = Network(model, settings, available_threads(settings))
    if not settings.ensemble:
        refuse_keeping_all([network.description], settings)
    description = network.description
    settings = advice.with_text_column(description.inputs, settings)
    specs = input_specs(network, settings)
    check_input_names(specs, settings)
    trial, picture = try_shapes(network, specs, settings), picture_among(description, specs, settings)
    missing = advice.for_inputs(specs, picture, trial, settings) | advice.for_dropout(description, settings)
    if resolved.is_refused:
        missing[IGNORE] = f"{IGNORE} sets aside what is declared, which cannot be followed as it stands."
    decoder, item_shape = None, max(trial.plan.shapes, key=len) if trial else None
    try:
        decoder = infer_decoder(description, trial.plan, item_shape or (), settings) if trial else None
        if trial and decoder and decoder.assumed:
            Member(network, 0, trial.plan.shapes, settings)  # tries whether the outputs look like logits
    except AmbiguousTaskError as error:
        missing[error.flag] = str(error)
    task = decoder.task if decoder else None
    missing |= advice.for_threshold(description, task, settings)
    return Examination(resolved, settings, network, specs, picture, trial, item_shape, decoder, missing)
