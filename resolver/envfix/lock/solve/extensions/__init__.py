"""Packages that are compiled against torch: prebuilt files, or the tools to build them."""
