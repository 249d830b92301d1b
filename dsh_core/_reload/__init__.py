"""Bringing the running tree in line with the files: once at start, and again after each save."""
