"""How the tasks of one launch find each other and prove that they belong together."""
