"""Settings that a model declares itself, in its metadata or in files beside it."""
