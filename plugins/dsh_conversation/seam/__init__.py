"""The conversation seam: what front ends drive, and where plugins add commands to all of them."""

from .commands import COMMAND_SOURCES, COMMANDS, Chat, Command, CommandError, CommandSource

__all__ = ["COMMANDS", "COMMAND_SOURCES", "Chat", "Command", "CommandError", "CommandSource"]
