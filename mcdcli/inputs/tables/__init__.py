"""Rows of tables as items."""
