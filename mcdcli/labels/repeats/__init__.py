"""Knowing an item again: within one sample, and between a policy and a later one."""
