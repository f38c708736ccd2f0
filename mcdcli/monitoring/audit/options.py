"""The flags of `audit`."""

from dataclasses import dataclass
from datetime import datetime

from mcdcli.labels.options import LabelOptions
from mcdcli.settings import values as v
from mcdcli.settings.options import declare


# fmt: off
@dataclass(frozen=True)
class AuditOptions(LabelOptions):
    group: str | None = declare(
        "Audit", None, v.unless_empty(v.text), "COLUMN",
        "Also judge each value of this column of the results or the labels, or each folder. Default: the policy's.")
    since: datetime | None = declare(
        "Audit", None, v.moment, "TIME", "Only items scored since a date, a time, or a span such as 90d.")
# fmt: on
