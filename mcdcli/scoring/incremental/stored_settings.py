"""An output keeps the reading that it began with until --rescore, whatever is declared or released later."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from mcdcli.errors import warn
from mcdcli.inputs.kinds import input_kind
from mcdcli.models.declared.applying import resolve_declared
from mcdcli.models.declared.model_facts import facts_stored
from mcdcli.scoring.incremental.ledger import Ledger, reading_state
from mcdcli.scoring.incremental.setup import Setup, refusal, stored_setup
from mcdcli.scoring.request import Request
from mcdcli.settings import DECLARATIONS, Settings, plain_values
from mcdcli.settings.seal import bears_on_guarantee
from mcdcli.upgrade import figures
from mcdcli.upgrade.state import keep_group, take_pending


def with_stored_settings(request: Request, ledger: Ledger) -> Request:
    """Lay the layers that the state holds under and over the request's own settings, and store them anew."""
    setups = ledger.setups()
    setup = stored_setup(setups[max(setups)]) if setups else None
    in_force = None if request.options.rescore else setup
    settings = _with_declared(request, ledger, setup, in_force)
    return replace(request, settings=_with_upgrade(request, settings, ledger, in_force))


def _with_declared(request: Request, ledger: Ledger, setup: Setup | None, in_force: Setup | None) -> Settings:
    settings = request.settings
    kind = partial(input_kind, request.inputs, settings, setup.basis.get("kind") if setup else None)
    stored = (ledger.fact("settings") or {}) if in_force else {}
    with reading_state():
        layer = _parsed(stored)
    if settings.policy:  # it spells out its own reading
        layer = {name: value for name, value in layer.items() if not bears_on_guarantee(name)}
    begun = facts_stored(in_force.input_specs(), in_force.meaning()) if in_force else None
    settings = resolve_declared(request.model, settings.with_layer("model", layer), kind, begun).warned()
    taken = {
        name: each
        for name, each in plain_values(settings).items()
        if each and settings.origin(name) == "model"
    }
    ledger.set_fact("settings", (stored | taken) or None)  # a flag that repeats one does not unsay it
    return settings


def _with_upgrade(request: Request, settings: Settings, ledger: Ledger, in_force: Setup | None) -> Settings:
    """The layer is found once, and then stored, so that a run with nothing new need not open the model."""
    layer = before = ledger.fact("upgrade") if in_force else None
    if take_pending(ledger.database) and in_force:
        keep_group(ledger.database, settings)
        before = figures.layer_for_results(request.model, replace(settings, policy=None), in_force.meaning())
    if not settings.policy:
        layer = before
    elif not figures.is_old(settings.policy):
        layer = None
    elif layer is None:
        layer = figures.layer_for_policy(request.model, settings)
        for words in figures.remarks_on(request.model, settings):
            warn(words)
    if in_force and len({tuple((each or {}).get("only_dropout", ())) for each in (layer, before)}) > 1:
        raise refusal(["the policy was calibrated with other dropout live"], request)
    ledger.set_fact("upgrade", layer)
    with reading_state():
        return settings.with_layer("upgrade", _parsed(layer or {}))


def _parsed(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: None if each is None else DECLARATIONS[name].parse(each) for name, each in stored.items()}
