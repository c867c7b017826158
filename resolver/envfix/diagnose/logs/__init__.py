"""Reading the logs of failed runs."""
