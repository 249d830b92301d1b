"""What the kernel raises.

CompositionError   a change was refused, and nothing has changed; it lists each Problem
ServiceError       a service is absent, or was read without being declared
ContextError       a context, lease or edit was used at the wrong point in its life
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from .masking import mask

if TYPE_CHECKING:
    from traceback import FrameSummary

Stage = Literal["compose", "import", "config", "resolve", "start"]


@dataclass(frozen=True, slots=True)
class Problem:
    """One reason to refuse a change. `where` is `file:line`, or empty for a row made in code."""

    message: str
    """What is wrong, and how to mend it."""
    where: str = ""
    """The `file:line` that is at fault."""
    row: str | None = None
    """The id of the row."""
    stage: Stage = "compose"
    """How far the change had come: `compose`, `import`, `config`, `resolve` or `start`."""
    cause: BaseException | None = None
    """The exception as it was raised, with no secret masked. `Tree.history` leaves it out."""
    restart_for: Path | None = field(default=None, kw_only=True)
    """The file whose change only a new process can take, if that is the reason."""
    raised_at: str = field(default="", kw_only=True)
    """The `file:line` in Python at which `cause` was raised. A tree's history keeps this, and not the exception."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", mask(self.message))
        if self.cause and not self.raised_at:
            object.__setattr__(self, "raised_at", raised_at(self.cause))

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.where else self.message


@dataclass(frozen=True, slots=True)
class Cause:
    """One reason why a row is disabled, pending or failed, or runs and cannot do its work."""

    message: str
    where: str = ""
    """The `file:line` responsible, in Python for an exception and otherwise in the composition."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", mask(self.message))

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.where else self.message


class CompositionError(Exception):
    """A composition, or a change to one, cannot run. The tree is as it was."""

    problems: tuple[Problem, ...]
    """Every reason for the refusal."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))
        self.__cause__ = next((p.cause for p in self.problems if p.cause), None)


class ServiceError(LookupError):
    """A service is absent from this generation, or the plugin did not declare it."""


class ContextError(RuntimeError):
    """A context, lease or edit was used too early or too late."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """` Did you mean 'x'?` for the nearest choice, or nothing if none is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(choices), n=1, cutoff=0.5)
    return f" Did you mean {str(nearest[0])!r}?" if nearest else ""


def exit_as_error(culprit: str, exit: SystemExit) -> RuntimeError:
    """What to raise in place of a plugin's `SystemExit`, which few callers catch."""
    return RuntimeError(f"{culprit} called sys.exit({exit.code!r}). A plugin cannot end its host.")


def describe(error: BaseException, effects: tuple[BaseException, ...] = ()) -> str:
    """An exception's type and text, the frames that are the user's own, then its cause.

    *effects* are the exceptions that this one caused, so that a circle of causes ends.
    """
    import traceback

    effects += (error,)
    if isinstance(error, BaseExceptionGroup):
        return "\n".join(dict.fromkeys(describe(each, effects) for each in error.exceptions))
    if isinstance(error, SyntaxError):
        *place, summary = traceback.format_exception_only(error)
    else:
        place, summary = [], f"{type(error).__name__}: {_text(error)}".removesuffix(": ")
    parts = [summary.strip(), "\n", own_frames(error), *place]
    cause = error.__cause__
    if cause is not None and cause not in effects and not isinstance(error, CompositionError):  # that tells its own
        parts.append(f"caused by {describe(cause, effects)}")
    return mask("".join(parts).rstrip())


def own_frames(error: BaseException) -> str:
    """An exception's traceback, without the frames of dsh and its libraries."""
    import traceback

    frames = _own_frames(error)
    while len(frames) > 2 and all(map(_is_a_librarys, frames[-2:])) and not all(map(_is_a_librarys, frames)):
        del frames[-2]  # of a descent into a library, only the line that raised is kept
    return "".join(traceback.format_list(frames))


def raised_at(error: BaseException) -> str:
    """`file:line` of the user's own code that raised *error*, or called the library that did. It may be empty."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, SyntaxError) and error.filename and os.path.isfile(error.filename):
        return f"{os.path.normpath(error.filename)}:{error.lineno}"
    frames = _own_frames(error)
    # A plugin that is installed lies among the libraries, and its own frame is the outermost.
    frames = [frame for frame in frames if not _is_a_librarys(frame)] or frames[:1]
    return f"{os.path.normpath(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""


def _is_a_librarys(frame: FrameSummary) -> bool:
    import sysconfig

    return frame.filename.startswith((sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<"))


def _own_frames(error: BaseException) -> list[FrameSummary]:
    import traceback

    kernel = (str(Path(__file__).parents[1]), "<frozen ")
    libraries = {"anyio", "importlib", "pydantic", "stevedore", "contextlib.py"}
    return [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(kernel) and libraries.isdisjoint(Path(frame.filename).parts)
    ]


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its __str__ failed)"
