"""Changes an environment, proves the change, and keeps it only if it helps."""
