"""Reading labels, and setting them beside scored items."""
