"""Tell the calls that only look, which need no checkpoint. Any doubt counts as a change."""

import re
import shlex

from dsh_tools.seam import Invocation, Tool

LOOKING_KINDS = {"read", "search", "fetch", "think"}
# None of these has an option that writes a file or runs another program.
LOOKING_PROGRAMS = {"cat", "cd", "du", "echo", "grep", "head", "ls", "pwd", "stat", "tail", "wc", "which"}
LOOKING_GIT = {"blame", "diff", "log", "ls-files", "show", "status"}
ONLY_PIPES_AND_LISTS = re.compile(r"[^<>`$(){}\\\n#]*")


def only_looks(tool: Tool, call: Invocation) -> bool:
    if tool.kind in LOOKING_KINDS:
        return True
    command = call.arguments.get("command")
    return call.name == "bash" and isinstance(command, str) and _command_only_looks(command)


def _command_only_looks(command: str) -> bool:
    if not ONLY_PIPES_AND_LISTS.fullmatch(command):
        return False
    try:
        # A separator inside quotes leaves a part with an open quote, which `split` refuses.
        return all(_words_only_look(shlex.split(part)) for part in re.split(r"[;&|]+", command))
    except ValueError:
        return False


def _words_only_look(words: list[str]) -> bool:
    match words:
        case ["git", action, *arguments]:
            return action in LOOKING_GIT and not any(word.startswith("--out") for word in arguments)
        case [program, *_]:
            return program in LOOKING_PROGRAMS
    return True
