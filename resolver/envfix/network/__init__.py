"""Reaching channels and indexes: the site's settings, the HTTP client, and running uv."""
