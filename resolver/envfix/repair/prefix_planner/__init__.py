"""Plans the smallest change to an environment that exists, whichever tool made it."""
