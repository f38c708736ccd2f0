"""One file per command; the only users of typer and rich."""
