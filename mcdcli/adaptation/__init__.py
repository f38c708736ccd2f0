"""`adapt`: a new head with dropout, trained on labels, on a frozen network."""
