"""How the front ends put a turn into words."""

SUBJECTS = ("command", "pattern", "file_path", "path", "url", "description", "name")
"""The arguments that say most about a call, best first."""
ENDINGS = {
    "aborted": "Stopped.",
    "interrupted": "The turn was cut off when dsh ended.",
    "max-tokens": "The answer reached the model's output limit. Ask it to go on, or raise maxTokens.",
    "blocked": "The provider's content filter stopped the answer.",
}
_SHOWN = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def as_text(text: str) -> str:
    """*text* with each control character but newline and tab spelled out, as in `\\x1b`."""
    return text.replace("\r\n", "\n").translate(_SHOWN)
