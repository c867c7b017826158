"""Reads a repository as a person does: its instructions and its imports. Nothing is run."""
