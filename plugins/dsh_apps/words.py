"""How the front ends put a session into words."""

from collections.abc import Mapping, Sequence

from pydantic_core import from_json

from dsh_sessions.seam import LogEvent

_SUBJECTS = ("command", "pattern", "file_path", "path", "url", "description", "name")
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


def parsed(arguments: str) -> object:
    """A call's arguments, or their text if it is not JSON."""
    try:
        return from_json(arguments or "{}", allow_inf_nan=False)
    except ValueError:
        return arguments


def subject(arguments: Mapping[str, object]) -> str:
    """The argument that says most about a call, if there is one."""
    return next((value for name in _SUBJECTS if isinstance(value := arguments.get(name), str)), "")


def unrewound(events: Sequence[LogEvent]) -> list[LogEvent]:
    """The conversation as the user had it: less what was rewound, and with what compaction replaced."""
    shown: list[LogEvent] = []
    ends: dict[int, tuple[list[LogEvent], int]] = {0: ([], 0)}
    for event in events:
        if event.type == "session/rewind":
            earlier, length = ends[max(turn for turn in ends if turn <= max(event.data["turn"], 0))]
            shown = earlier[:length]
        elif not event.replaces:
            shown.append(event)
            if event.type == "turn/end":
                ends[event.data["turn"]] = shown, len(shown)
    return shown
