"""Arithmetic with no I/O: masks, uncertainty, referral, metrics, calibration."""
