"""`--incremental`: results are committed to a ledger as they come, and the output is rendered from it."""
