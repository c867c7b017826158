"""From logs, stacks and measurements to the cause of a failure."""
