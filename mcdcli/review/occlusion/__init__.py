"""`report --explain`: which parts of an item move the answer most when they are removed."""
