"""An output keeps the declared settings that it began with, whatever is declared later."""

from dataclasses import replace
from functools import partial
from typing import Any

from mcdcli.inputs.kinds import input_kind
from mcdcli.models.declared.applying import weigh
from mcdcli.models.declared.model_facts import facts_stored
from mcdcli.scoring.incremental.ledger import Ledger, reading_state
from mcdcli.scoring.incremental.setup import stored_setup
from mcdcli.scoring.request import Request
from mcdcli.settings import DECLARATIONS, plain_values


def with_declared(request: Request, ledger: Ledger) -> Request:
    settings, setups = request.settings, ledger.setups()
    setup = stored_setup(setups[max(setups)]) if setups else None
    kind = partial(input_kind, request.inputs, settings, setup.basis.get("kind") if setup else None)
    begun = (
        facts_stored(setup.input_specs(), setup.meaning()) if setup and not request.options.rescore else None
    )
    if begun and settings.policy:  # it spells out its own reading
        weigh(request.model, settings, kind, begun).heeded()
        return request
    stored: dict[str, Any] = {}
    if begun:
        with reading_state():
            stored = ledger.fact("settings") or {}
            settings = settings.with_layer(
                "model", {n: DECLARATIONS[n].parse(each) for n, each in stored.items()}
            )
    settings = weigh(request.model, settings, kind, begun).heeded()
    taken = {
        name: each
        for name, each in plain_values(settings).items()
        if each and settings.origin(name) == "model"
    }
    ledger.set_fact(
        "settings", (stored | taken) or None
    )  # a flag that repeats one for a run does not unsay it
    return replace(request, settings=settings)
