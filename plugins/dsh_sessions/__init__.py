"""The append-only log of each conversation."""
