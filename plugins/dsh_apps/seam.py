"""The front ends' seam. Commands belong to the conversation, and can be imported from here too."""

from dsh_conversation.seam import COMMANDS, Chat, Command, CommandError

__all__ = ["COMMANDS", "Chat", "Command", "CommandError"]
