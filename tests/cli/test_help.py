"""--help and --help-all."""

import re

import pytest

from mcdcli.api import FLAGS


def flags_in(text):
    return re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", text)


@pytest.mark.parametrize("command", FLAGS)
def test_help_has_an_example_and_fits_two_screens(cli, command):
    result = cli(command, "--help")
    assert result.exit_code == 0
    assert f"Example: mcdcli {command}" in result.stdout and "--help-all" in result.stdout
    assert len(result.stdout.splitlines()) <= 48 and 8 <= len(flags_in(result.stdout)) <= 12


@pytest.mark.parametrize("command", FLAGS)
def test_help_all_lists_every_flag_once_with_the_usual_ones_first(cli, command):
    result, usual = cli(command, "--help-all"), flags_in(cli(command, "-h").stdout)
    listed = flags_in(result.stdout)
    assert result.exit_code == 0 and listed[: len(usual)] == usual and len(set(listed)) == len(listed)
    assert {"--" + name.replace("_", "-") for name in FLAGS[command]} | {"--debug"} <= set(listed)
    assert not re.search(r"<(bool|str|path|list)|list\[|\b(TEXT|None)\b", result.stdout)
