"""A trunk in 8-bit integers: made from a few items, stored beside a policy, and run in its place."""
