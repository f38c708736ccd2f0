"""Pictures as items."""
