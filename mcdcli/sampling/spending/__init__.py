"""How many passes a model gets, and an item."""
