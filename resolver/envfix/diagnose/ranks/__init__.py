"""Explains why ranks wait for each other, from their stacks and their recorded collectives."""
