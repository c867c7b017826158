"""Reads an installed environment, without running any of it."""
