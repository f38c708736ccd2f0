"""Migrations of what users stored with earlier releases. No other package knows an old format."""
