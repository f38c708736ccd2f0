"""Quantised layers, run in floating point where whole numbers would clip or overflow."""
