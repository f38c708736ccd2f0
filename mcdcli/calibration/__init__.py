"""From labelled items to a policy with a guarantee."""
