"""Rewrite the tables of docs/reference.md from the commands' own flags: python docs/write_settings.py"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import typer.main

from mcdcli.cli.app import build_app
from mcdcli.cli.help import GENERAL, flags_of, group_of, help_of, spelling_of

PAGE = Path(__file__).with_name("reference.md")
START = "<!-- The rest of this page is written by docs/write_settings.py. -->\n"

Rows = dict[tuple[str, str], list[str]]  # a flag's spelling and meaning, and the commands that take it


def page() -> str:
    """Return the page as it should be: its own text down to the marker, and then a table for each group."""
    commands = typer.main.get_command(build_app()).commands
    groups: dict[str, Rows] = {GENERAL: {}}
    for name, command in commands.items():
        for flag in flags_of(command):
            rows = groups.setdefault(group_of(flag), {})
            rows.setdefault((spelling_of(flag), help_of(flag)), []).append(name)
    tables = [_table(group, rows) for group, rows in groups.items()]
    return PAGE.read_text().partition(START)[0] + START + "".join(tables)


def _table(group: str, rows: Rows) -> str:
    counts = Counter(map(tuple, rows.values()))
    usual = max(counts, key=lambda taking: counts[taking] * len(taking))
    lines = ["", f"## {group}", "", f"For {_listed(usual)}.", "", "| Flag | Meaning |", "|---|---|"]
    for (spelling, meaning), taking in rows.items():
        if tuple(taking) != usual:
            meaning += f" For {_listed(taking)}."
        cells = (f"`{spelling}`", meaning.replace("<", r"\<"))
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n"


def _listed(commands: Sequence[str]) -> str:
    *first, last = (f"`{name}`" for name in commands)
    return f"{', '.join(first)} and {last}" if first else last


if __name__ == "__main__":
    PAGE.write_text(page())
