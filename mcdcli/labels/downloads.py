"""The labels in a download of the review page, which spells them in one way whatever the inputs' dialect."""

import re
from decimal import Decimal

from mcdcli.labels.numbers import SEPARATOR
from mcdcli.labels.values import by_name
from mcdcli.tasks import Task

_FRACTION = re.compile(r"[-+]?\d+\.\d+(e[-+]?\d+)?", re.IGNORECASE)


def respelled(text: str, readout: Task, delimiter: str) -> str:
    """Spell a label so that no dialect reads it otherwise, since files of other dialects may stand beside it.

    1.412 becomes 1412e-3. The labels called 0 and 1, which the page writes 0;1, become the switches 1;1.
    """
    parts = [part.strip() for part in text.split(SEPARATOR)]
    if readout.name == "regression":
        return SEPARATOR.join(_without_mark(part, delimiter) for part in parts)
    if readout.name != "multilabel" or None in (present := [by_name(part, readout.names) for part in parts]):
        return text
    return SEPARATOR.join(str(int(at in present)) for at in range(len(readout.names)))


def _without_mark(cell: str, delimiter: str) -> str:
    """The page parts no thousands. A spreadsheet that saves with semicolons or tabs may use a decimal comma."""
    plain = cell if delimiter == "," else cell.replace(",", ".")
    if not _FRACTION.fullmatch(plain):
        return cell
    sign, digits, exponent = Decimal(plain).as_tuple()
    return f"{'-' if sign else ''}{''.join(map(str, digits))}e{exponent}"
