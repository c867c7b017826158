"""What the burn-in runs inside the target environment.

It runs on Python 3.6 or later, with the standard library and torch only.
"""
