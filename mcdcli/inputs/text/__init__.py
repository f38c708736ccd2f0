"""Texts as the tokens that a model takes."""
