"""The settings that an output keeps until --rescore, whatever is declared or released later."""

from dataclasses import replace
from functools import partial

from mcdcli.inputs.kinds import input_kind
from mcdcli.models.metadata.model_facts import stored_facts
from mcdcli.models.metadata.resolution import resolve_metadata
from mcdcli.scoring.incremental.compatibility import differences, requested_basis, requested_record
from mcdcli.scoring.incremental.ledger import Ledger, reading_state
from mcdcli.scoring.record import parsed_settings
from mcdcli.scoring.request import Request
from mcdcli.settings import plain_values
from mcdcli.settings.seal import bears_on_guarantee
from mcdcli.settings.values import AUTO
from mcdcli.upgrade.incremental import with_old_behaviour


def with_stored_settings(request: Request, ledger: Ledger) -> Request:
    """Return the request with what the state holds of the model's settings, an upgrade's, and -T auto's."""
    request = _with_declared(request, ledger)
    request = with_old_behaviour(request, ledger)
    return _with_passes(_with_decoder(request, ledger), ledger)


def _with_decoder(request: Request, ledger: Ledger) -> Request:
    """Keep decoding JPEGs where the output's were decoded, whatever device runs the model now."""
    in_force = None if request.options.rescore else ledger.record_in_force()
    if in_force is None or not request.settings.fast_decode:
        return request
    held = in_force.basis.get("decoder", "cpu")
    return replace(request, settings=replace(request.settings, held_decoder=held))


def _with_declared(request: Request, ledger: Ledger) -> Request:
    """Fill the layer "model" from the state, then from what the model declares; and store it."""
    last = ledger.record_in_force()
    settings, in_force = request.settings, None if request.options.rescore else last
    kind = partial(input_kind, request.inputs, settings, last.basis.get("kind") if last else None)
    stored = ledger.facts.settings if in_force else {}
    with reading_state():
        layer = parsed_settings(stored)
    if settings.policy:  # it spells out its own reading
        layer = {name: value for name, value in layer.items() if not bears_on_guarantee(name)}
    begun = stored_facts(in_force.input_specs, in_force.task) if in_force else None
    settings = resolve_metadata(request.model, settings.with_layer("model", layer), kind, begun).warned()
    taken = {
        name: each
        for name, each in plain_values(settings).items()
        if each and settings.origin(name) == "model"
    }
    ledger.facts.settings = stored | taken  # a flag that repeats one does not remove it
    return replace(request, settings=settings)


@reading_state()
def _with_passes(request: Request, ledger: Ledger) -> Request:
    """Replace -T auto by what it came to, whatever a later version would choose."""
    if request.settings.passes != AUTO or not ledger.facts.auto:
        return request
    settled = request.with_passes(ledger.facts.auto)
    if not request.options.rescore:
        return settled
    # Only the same command goes on with a rescoring that was cut short.
    last = ledger.record_in_force()
    if last is None or not ledger.facts.rescoring:
        return request
    wanted = requested_record(settled, requested_basis(settled, last.basis["kind"]), last.task)
    return request if differences(last, wanted) else settled
