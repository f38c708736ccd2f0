"""Whether the uncertainty finds a model's mistakes."""
