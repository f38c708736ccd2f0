from collections.abc import Sequence

import numpy as np

from mcdcli.checks.findings import clues_of as clues_of
from mcdcli.checks.findings import findings_on as findings_on
from mcdcli.checks.findings import foremost_findings
from mcdcli.checks.registry import load_checks as load_checks
from mcdcli.checks.registry import load_input_checks as load_input_checks
from mcdcli.checks.registry import rule_of as rule_of
from mcdcli.records import Array


def first_of(findings: Sequence[Array | None]) -> Array | None:
    present = [each for each in findings if each is not None]
    parts = [{at: each[at] for at in np.flatnonzero(each).tolist()} for each in present]
    return foremost_findings(len(present[0]), parts) if present else None
