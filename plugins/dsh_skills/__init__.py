"""Skills and instruction files."""
