"""A client for Model Context Protocol servers."""

from pathlib import Path

from dsh_core import home


def token_folder() -> Path:
    """Where the user's sign-ins are stored."""
    return home() / "mcp-oauth-v1"
