"""Read labels, and match them to scored items.

`resolve.py` works out what --labels names, `file.py` reads one file, and `matcher.py` gives its rows to items.
"""
