from mcdcli.checks.findings import clues_of as clues_of
from mcdcli.checks.findings import findings_on as findings_on
from mcdcli.checks.registry import load_checks as load_checks
from mcdcli.checks.registry import load_input_checks as load_input_checks
from mcdcli.checks.registry import rule_of as rule_of
