"""From a request to a solved stack. docs/architecture.md has a diagram."""
