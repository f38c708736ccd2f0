"""An output keeps the declared settings that it began with, whatever is declared later."""

from dataclasses import replace

from mcdcli.inputs.kinds import input_kind
from mcdcli.models.declared.applying import weigh
from mcdcli.models.declared.model_facts import facts_stored
from mcdcli.scoring.incremental.ledger import Ledger, reading_state
from mcdcli.scoring.incremental.setup import stored_setup
from mcdcli.scoring.request import Request
from mcdcli.settings import DECLARATIONS, plain_values


def with_declared(request: Request, ledger: Ledger) -> Request:
    settings, setups, begun = request.settings, ledger.setups(), None
    if setups and not request.options.rescore:
        setup = stored_setup(setups[max(setups)])
        begun = facts_stored(setup.input_specs(), setup.meaning())
        if settings.policy:  # it spells out its own reading
            weigh(request.model, settings, lambda: input_kind(request.inputs, settings), begun).heeded()
            return request
        with reading_state():
            layer = {
                name: DECLARATIONS[name].parse(each) for name, each in (ledger.fact("declared") or {}).items()
            }
        settings = settings.with_layer("model", layer)
    settings = weigh(
        request.model, settings, lambda: input_kind(request.inputs, request.settings), begun
    ).heeded()
    taken = {
        name: each
        for name, each in plain_values(settings).items()
        if each and settings.origin(name) == "model"
    }
    ledger.set_fact("declared", taken or None)
    return replace(request, settings=settings)
