"""The types of kept columns, which the ledger holds as text. Each is one that suits the inputs of every run."""

from collections.abc import Sequence

import pyarrow as pa

from mcdcli.inputs.source import Input
from mcdcli.inputs.tables.stored_types import TEXT, KeptType, common_type, kept_types
from mcdcli.scoring.incremental.ledger import Ledger, reading_state
from mcdcli.settings import Settings

_LARGE = {b"large": b"true"}


def note_types(ledger: Ledger, inputs: Sequence[Input], settings: Settings) -> None:
    """Take in the types of the inputs that were read, before their rows and their record are stored."""
    if not (keep := settings.keep):
        return
    types = {name: TEXT for record in ledger.records().values() for name in record.settings.keep}
    types |= noted_types(ledger)
    for name, kind in zip(keep, kept_types(inputs, settings), strict=True):
        types[name] = common_type([types.get(name, kind), kind])
    fields = (
        pa.field(name, kind, metadata=_LARGE if is_large else None)
        for name, (kind, is_large) in types.items()
    )
    ledger.facts.kept_types = pa.schema(fields).serialize().hex().decode()


@reading_state()
def noted_types(ledger: Ledger) -> dict[str, KeptType]:
    if not (spelled := ledger.facts.kept_types):
        return {}
    schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(spelled)))
    return {each.name: KeptType(each.type, each.metadata == _LARGE) for each in schema}
