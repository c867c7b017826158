"""What a repository needs beyond what its files declare."""
