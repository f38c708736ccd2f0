"""Decisions that are the same in every format: which output holds the scores, and where dropout goes."""

import math
import re
import shlex
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace

from mcdcli.errors import McdcliError, UsageError
from mcdcli.models.description import Layer, Output, Site
from mcdcli.records import Shape
from mcdcli.settings import Settings
from mcdcli.settings.values import suggestion

_SCORE_NAME = re.compile(r"logits?|scores?|probs?|probabilit(y|ies)|pred(iction)?s?|out(put)?|mean|mu", re.I)
_NOISE_NAME = re.compile(
    r"(var(iance)?|sigma(sq)?|std(d?ev)?|(?<![a-z])(log)?(noise|scale)|uncertainty|aleatoric)s?(?![a-z])",
    re.I,
)
_BOX_NAME = re.compile(r"(?<![a-z])b?box(es)?(?![a-z])|detections?(?![a-z])", re.I)


@dataclass(frozen=True)
class Lineage:
    """Where an output comes from, by any identifiers of values."""

    own: Hashable
    ancestors: Collection[Hashable]
    tail: Collection[Hashable]  # the ancestors that no weight layer separates from it
    squashed: Hashable | None  # its input, if it is a softmax or sigmoid


def related(outputs: Sequence[Output], lineages: Sequence[Lineage]) -> list[Output]:
    """The outputs, marked as superseded by or derived from one another."""
    real = [lineage for output, lineage in zip(outputs, lineages, strict=True) if output.real]
    marked = []
    for output, this in zip(outputs, lineages, strict=True):
        others = [other for other in real if other.own != this.own]
        later = [other for other in others if this.own in other.ancestors]
        superseded = any(this.own not in other.tail or this.own == other.squashed for other in later)
        derived = any(other.own in this.tail and other.own != this.squashed for other in others)
        marked.append(replace(output, superseded=superseded, derived=derived))
    return marked


def choose_outputs(outputs: Sequence[Output], settings: Settings) -> tuple[str, ...]:
    """The scores' name, then that of a separate variance head."""
    real = [output for output in outputs if output.real]
    names = [output.name for output in real]
    if not real:
        raise McdcliError(
            "The model gives only labels or whole numbers; export it with its scores as an output."
        )
    if settings.output_name is not None and settings.output_name not in names:
        raise UsageError(
            f"--output-name {shlex.quote(settings.output_name)} is none of the model's: {', '.join(names)}."
        )
    if settings.variance_head and len(real) == 2:
        named_noise = _NOISE_NAME.search(names[0]) and not _NOISE_NAME.search(names[1])
        first = settings.output_name or names[1 if named_noise else 0]
        return first, *(name for name in names if name != first)
    noise = [name for name in names if _NOISE_NAME.search(name) and name != settings.output_name]
    if settings.variance_head and len(real) > 2 and len(noise) == 1:
        others = [output for output in real if output.name != noise[0]]
        return choose_outputs(others, replace(settings, variance_head=None))[0], noise[0]
    if settings.output_name is not None:
        return (settings.output_name,)
    if len(real) > 1 and any(map(_holds_boxes, real)):
        raise detector_refusal(f"outputs {', '.join(names)}")
    final = [output for output in real if not output.superseded] or real
    named = [output for output in final if _SCORE_NAME.fullmatch(output.name) and not output.derived]
    # Beside what may be boxes, "scores" may be those of a detector's anchors, so the user must say.
    doubtful = any(_BOX_NAME.search(output.name) and not (output.shape or [None])[-1] for output in real)
    for likely in (final, [] if doubtful else named):
        if len(likely) == 1:
            return (likely[0].name,)
    raise UsageError(
        f"The model has several outputs ({', '.join(names)}); say which holds the scores with --output-name, "
        "or add --variance-head if the second estimates the noise."
    )


def _holds_boxes(output: Output) -> bool:
    shape = output.shape or ()
    return shape[-1:] == (4,) and (len(shape) == 3 or bool(_BOX_NAME.search(output.name)))


def check_noise_fits(chosen: Sequence[str], shapes: Sequence[Shape]) -> None:
    """A variance head's two outputs are laid side by side, and later parted in the middle."""
    if len({math.prod(shape) for shape in shapes}) > 1:
        raise UsageError(
            f"--variance-head needs a noise estimate for each value, but the outputs {' and '.join(chosen)} "
            "differ in size; export them with one shape, or pick one with --output-name and give --noise-std."
        )


def lost_attention(sites: Sequence[Site], layers: Sequence[Layer], remedy: str) -> list[str]:
    """For a file whose attention has no dropout: torch's transformer layers give it the rate of their others."""
    names = {each.name for each in sites} | {each.name for each in layers}
    owners = [each.name.removesuffix("dropout1") for each in sites if each.name.endswith("dropout1")]
    found = [owner for owner in owners if {f"{owner}dropout2", f"{owner}linear1"} <= names]
    return (
        [f"{first_of([f'{owner}self_attn' for owner in found])}: the export lost it; {remedy}"]
        if found
        else []
    )


def first_of(names: Sequence[str]) -> str:
    return f"{names[0]} and {len(names) - 1} more" if names[1:] else names[0]


def lost_attention_warning(count: int, remedy: str) -> str:
    return (
        f"{count} attention layer{' has' if count == 1 else 's have'} no dropout in this file. If training had "
        f"some there, the export lost it and the spread is too small; {remedy}."
    )


CLIPPED_WARNING = (
    "Quantised layers follow the dropout, and their ranges clip the passes, so the spread may be too small; "
    "score the model from before quantisation."
)


def detector_refusal(evidence: str) -> McdcliError:
    return McdcliError(
        f"This looks like an object detector ({evidence}), whose boxes do not line up between passes; "
        "mcdcli takes classifiers, regressors and segmentation models."
    )


def input_refusal(name: str, what: str) -> McdcliError:
    return McdcliError(
        f"The model's input {name} is {what}, and mcdcli gives each input one tensor with a row for each item; "
        "export a wrapper that takes such tensors."
    )


def randomness_refusal(name: str) -> McdcliError:
    return McdcliError(
        f"The model draws random numbers of its own at {name}, which is no dropout, so its scores could not "
        "be repeated; export it without that noise (for a VAE, use the mean)."
    )


def insertions(layers: Sequence[Layer], has_sites: bool, settings: Settings) -> dict[int, Site]:
    """New sites, by the index of the layer that each precedes."""
    if settings.dropout is None or (has_sites and not settings.dropout_at):
        return {}
    places = settings.dropout_at or ("last",)
    chosen = sorted({index for place in places for index in _layers_at(place, layers)})
    if not chosen:
        raise McdcliError(
            f"The model has no layer to put dropout before (--dropout-at {shlex.quote(','.join(places))}); "
            "`mcdcli inspect` lists its linear and convolution layers."
        )
    return {
        index: Site(f"before {layers[index].name}", settings.dropout, "element", inserted=True)
        for index in chosen
        if not layers[index].after_dropout
    }


def _layers_at(place: str, layers: Sequence[Layer]) -> list[int]:
    usable = {index: layer for index, layer in enumerate(layers) if layer.kind != "recurrent"}
    if place == "last":
        return [index for index, layer in usable.items() if layer.last] or list(usable)[-1:]
    if place == "linear":
        return [index for index, layer in usable.items() if layer.kind == "linear"]
    if place == "all":
        return [index for index in usable if index > 0]
    named = [index for index, layer in usable.items() if place in (layer.name, layer.alias)]
    if not named:
        nearest = suggestion(place, ["last", "linear", "all", *(layer.name for layer in usable.values())])
        raise UsageError(
            f"--dropout-at knows no layer {place!r}; the nearest is {nearest}. See `mcdcli inspect`."
        )
    return named


def distinct(names: Sequence[str]) -> list[str]:
    """Number the repeats, as when one module is called twice."""
    counts: dict[str, int] = {}
    numbered = []
    for name in names:
        counts[name] = counts.get(name, 0) + 1
        numbered.append(name if counts[name] == 1 else f"{name}#{counts[name]}")
    return numbered
