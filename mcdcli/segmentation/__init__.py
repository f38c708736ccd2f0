"""Answers for every pixel: where they lie, how large they are and how they look; `truth/` has masks and verdicts."""
