"""Rewrite the tables of docs/settings.md from the settings' declarations: python docs/write_settings.py"""

from dataclasses import fields
from itertools import groupby
from pathlib import Path

from mcdcli.cli.options import help_of
from mcdcli.settings import DECLARATIONS, Settings
from mcdcli.settings.options import flag_of

PAGE = Path(__file__).with_name("settings.md")
START = "<!-- The rest of this page is written by docs/write_settings.py. -->\n"


def page() -> str:
    defaults = {each.name: each.default for each in fields(Settings)}
    lines = []
    for group, members in groupby(DECLARATIONS.items(), key=lambda each: each[1].group):
        lines += ["", f"## {group}", "", "| Flag | Meaning |", "|---|---|"]
        for name, declared in members:
            flag = " ".join(
                filter(None, [declared.short and f"{declared.short},", flag_of(name), declared.metavar])
            )
            flag += f", {flag_of('no_' + name)}" if declared.negatable else ""
            words = help_of(name, DECLARATIONS[name], defaults[name]).replace("<", r"\<")
            lines.append("| `" + flag.replace("|", r"\|") + f"` | {words} |")
    return PAGE.read_text().partition(START)[0] + START + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
