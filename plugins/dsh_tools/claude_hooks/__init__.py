"""Hooks in the files that Claude Code reads."""
