"""Makes entries of the catalog, by trying them."""
