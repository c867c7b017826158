"""What might mend a problem, the likeliest first."""
