"""The queue that a human works through, and its page."""
