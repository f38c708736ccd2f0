"""CSV and its relatives, as people save them."""
