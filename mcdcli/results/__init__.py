"""Results files read back, for `report` and `audit`."""
