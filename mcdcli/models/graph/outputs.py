"""What a graph's outputs hold, and which of them are the scores."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mcdcli.errors import McdcliError, UsageError
from mcdcli.models.description import UNCLEAR, Output
from mcdcli.models.graph.view import ACTIVATIONS, GraphView, Role, Value
from mcdcli.models.messages import detector_refusal
from mcdcli.settings import Settings

_SCORE_NAME = re.compile(r"logits?|scores?|probs?|probabilit(y|ies)|pred(iction)?s?|out(put)?|mean|mu", re.I)
_NOISE_NAME = re.compile(
    r"(var(iance)?|sigma(sq)?|std(d?ev)?|(?<![a-z])(log)?(noise|scale)|uncertainty|aleatoric)s?(?![a-z])",
    re.I,
)
_BOX_NAME = re.compile(r"(?<![a-z])b?box(es)?(?![a-z])|detections?(?![a-z])", re.I)


class _Lineage(NamedTuple):
    """Where an output comes from."""

    value: Value
    ancestors: set[Value]
    tail: set[Value]  # the ancestors that no weight layer separates from it
    logits: Value | None  # its operand, if it is a softmax or sigmoid


def describe_outputs(view: GraphView) -> list[Output]:
    """Return each output with its final activation, its order, and how it relates to the others."""
    declared = view.declared_outputs()
    lineages = [_lineage(view, value.past_identities()) for value in view.outputs]
    real = [lineage for output, lineage in zip(declared, lineages, strict=True) if output.real]
    outputs = []
    for output, this in zip(declared, lineages, strict=True):
        others = [other for other in real if other.value is not this.value]
        later = [other for other in others if this.value in other.ancestors]
        has_activation = any(each.op in (*ACTIVATIONS, "exp") for each in this.tail)
        outputs.append(
            replace(
                output,
                final_activation=_activation_of(this.value) or (UNCLEAR if has_activation else None),
                order=_order_of(view, this.value),
                superseded=any(this.value not in other.tail or this.value is other.logits for other in later),
                derived=any(other.value in this.tail and other.value is not this.logits for other in others),
            )
        )
    return outputs


def _lineage(view: GraphView, value: Value) -> _Lineage:
    logits = value.operand().past_identities() if value.op in ACTIVATIONS else None
    return _Lineage(value, view.ancestors([value]), view.ancestors([value], stop=_is_layer), logits)


def _is_layer(value: Value) -> bool:
    """Return whether a weight layer computes a value. A matrix that sums probabilities is none."""
    return value.has(Role.HAS_WEIGHTS) and _activation_of(value.operand()) != "softmax"


def _activation_of(value: Value) -> str | None:
    """Return the activation whose results a value holds."""
    if value.has(Role.KEEPS_RANGE):
        return _activation_of(value.operand())
    if value.op == "choice":
        found = set(map(_activation_of, value.operands))
        return found.pop() if len(found) == 1 else None
    if value.op == "log" and (inner := _activation_of(value.operand())) in ("softmax", "sigmoid"):
        return f"log-{inner}"
    if value.op == "exp" and (inner := _activation_of(value.operand())) in ("log-softmax", "log-sigmoid"):
        return inner.removeprefix("log-")
    if value.op == "concat" and set(map(_activation_of, value.operands)) == {"sigmoid"}:
        return "sigmoid"
    if value.op == "softmax classifier":
        return "softmax"
    return value.op if value.op in ACTIVATIONS else None


def _order_of(view: GraphView, value: Value) -> str | None:
    """Return `Output.order`."""
    while value.has(Role.KEEPS_ALL_VALUES) or value.op in (*ACTIVATIONS, "exp"):
        value = value.operand()
    if value.op == "sort" or (value.op == "topk" and view.number(value.operand(1)) != 1):
        return "sorted"
    of_softmax = value.operand().past_identities().op.endswith("softmax")
    return "largest" if of_softmax and value.op in ("topk", "max", "amax") else None


def choose_outputs(outputs: Sequence[Output], settings: Settings) -> tuple[str, ...]:
    """Return the name of the scores, and then that of a separate variance head."""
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
        return _choose_scores([each for each in real if each.name != noise[0]], settings.output_name), noise[
            0
        ]
    return (_choose_scores(real, settings.output_name),)


def _choose_scores(real: Sequence[Output], asked: str | None) -> str:
    if asked is not None:
        return asked
    names = [output.name for output in real]
    if len(real) > 1 and any(map(_holds_boxes, real)):
        raise detector_refusal(f"outputs {', '.join(names)}")
    final = [output for output in real if not output.superseded] or real
    named = [output for output in final if _SCORE_NAME.fullmatch(output.name) and not output.derived]
    # Beside what may be boxes, "scores" may be those of a detector's anchors, so the user must say.
    ambiguous = any(_BOX_NAME.search(output.name) and not (output.shape or [None])[-1] for output in real)
    for likely in (final, [] if ambiguous else named):
        if len(likely) == 1:
            return likely[0].name
    raise UsageError(
        f"The model has several outputs ({', '.join(names)}); say which holds the scores with --output-name, "
        "or add --variance-head if the second estimates the noise."
    )


def _holds_boxes(output: Output) -> bool:
    shape = output.shape or ()
    return shape[-1:] == (4,) and (len(shape) == 3 or bool(_BOX_NAME.search(output.name)))
