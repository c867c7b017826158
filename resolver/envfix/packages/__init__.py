"""Packages as values: their names, their versions, and the Stack of an environment."""
