"""Loads compat/, and defines Advisory and Finding."""
