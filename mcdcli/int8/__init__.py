"""8-bit trunks: `trunk/` makes, stores and runs one, and `calibration/` decides whether a policy gets one."""
