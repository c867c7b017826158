"""Stacks that are known good because they were tried."""
