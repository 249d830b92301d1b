"""Text that is safe to show at a terminal."""

_SHOWN = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def as_text(text: str) -> str:
    """*text* with each control character but newline and tab spelled out, as in `\\x1b`."""
    return text.replace("\r\n", "\n").translate(_SHOWN)
