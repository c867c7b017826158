"""A project's own dependency files."""
