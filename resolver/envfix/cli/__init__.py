"""The command line: parses options, calls `envfix.api`, and prints. Nothing else prints or exits."""
