"""The command line: parses options, calls `envfix.api`, prints and exits."""
