"""--relax: the smallest change of the pins that solves."""
