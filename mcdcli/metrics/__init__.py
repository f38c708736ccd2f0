"""How good answers and their uncertainty are, by their labels. `evaluate` and `calibrate` share these."""
