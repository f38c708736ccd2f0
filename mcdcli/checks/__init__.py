"""What refers an item beside the uncertainty: one file a check."""
