"""Judges a stack or an environment on some hosts, without running anything."""
