"""The burn-in across nodes. Task 0 directs it over plain TCP; the ranks use torch's own means."""
