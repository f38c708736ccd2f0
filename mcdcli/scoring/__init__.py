"""The pipeline from a source of items to result rows, and the runs that use it."""
