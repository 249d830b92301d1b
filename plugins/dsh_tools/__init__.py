"""The tool pipeline and the built-in tools."""
