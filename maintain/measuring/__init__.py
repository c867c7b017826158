"""The parts of maintain/pairs.py. docs/adding-an-advisory.md describes the method."""
