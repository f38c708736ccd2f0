"""Plans for sequences of any length: the masks' sizes are found at one length, and grow from there."""

from dataclasses import replace

from mcdcli.errors import McdcliError
from mcdcli.models.calls import filled
from mcdcli.models.description import Draft, MaskPlace, Plan
from mcdcli.models.trials import TRIAL_LENGTH, trial_of
from mcdcli.records import Shape

OTHER_LENGTHS = (TRIAL_LENGTH + 1, TRIAL_LENGTH + 2, TRIAL_LENGTH + 9)


class PerTokenError(McdcliError):
    """The output grows with the text."""


def with_growth(draft: Draft, plan: Plan) -> Plan:
    """Raises whatever the runtime does at another length."""
    batch = plan.least if plan.most else max(plan.least, 2)
    first, second, *later = (
        draft.probe(filled(trial_of(plan, draft.description, length)[:1], batch))
        for length in (TRIAL_LENGTH, *OTHER_LENGTHS)
    )
    if any(each.output.shape != first.output.shape for each in (second, *later)):
        raise PerTokenError(
            "The model answers for each token, and mcdcli scores whole texts; export a model that classifies "
            "the text, or a wrapper that pools its tokens."
        )

    def step(before: Shape, after: Shape, axis: int | None) -> Shape:
        return tuple(
            (b - a) // (batch if at == axis else 1)
            for at, (a, b) in enumerate(zip(before, after, strict=True))
        )

    places = tuple(
        replace(
            place,
            shape_growth=step(first.masks[at], second.masks[at], place.axis),
            tensor_growth=step(first.tensors[at], second.tensors[at], place.axis),
        )
        for at, place in enumerate(plan.places)
    )
    return replace(plan, places=places)


def at_length(plan: Plan, length: int) -> Plan:
    """The plan for sequences of this many steps."""

    def grown(shape: Shape, growth: Shape) -> Shape:
        sizes = zip(shape, growth, strict=True)
        return tuple(max(size + more * (length - TRIAL_LENGTH), 1) for size, more in sizes)

    def resized(place: MaskPlace) -> MaskPlace:
        return replace(
            place,
            shape=grown(place.shape, place.shape_growth),
            tensor=grown(place.tensor, place.tensor_growth),
        )

    return replace(
        plan, places=tuple(map(resized, plan.places)), widest=max(plan.widest * length // TRIAL_LENGTH, 1)
    )
