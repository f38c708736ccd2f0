"""One reader a format. Each has a line in `opening.FORMATS`."""
