"""The checkpoints seam: see what a session's turns changed in the workspace, and take it back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from dsh_core import Service
from dsh_sessions.seam import Session

__all__ = ["CHECKPOINTS", "CheckpointError", "Checkpoints", "Overwrite", "Restored"]

Overwrite = Callable[[Sequence[str]], Awaitable[bool]]
"""Given the files that someone else has edited too, says whether to restore those as well. Raise to restore nothing."""


class CheckpointError(Exception):
    """The checkpoints cannot be read or used. The text says why."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Restored:
    """What a restore did. Paths are relative to the workspace, and `str()` gives a report for the user."""

    changed: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    """Left as they are: they hold someone else's edit, or something that no checkpoint has is in their way."""
    missed: tuple[int, ...] = ()
    """The turns that have no checkpoint, so whatever they changed stays."""

    def __str__(self) -> str:
        lines = [f"Restored {_listed(self.changed)}." if self.changed else "No file was restored."]
        if self.kept:
            lines.append(f"Kept {_listed(self.kept)}, changed outside the agent's turns.")
        if self.missed:
            lines.append(f"Turns with no checkpoint: {', '.join(map(str, self.missed))}.")
        return " ".join(lines)


def _listed(paths: Sequence[str], most: int = 20) -> str:
    more = f" and {len(paths) - most:,} more" if len(paths) > most else ""
    return ", ".join(paths[:most]) + more


class Checkpoints(Protocol):
    """Call `restore` and `undo` only between turns. All but `turns` may raise `CheckpointError`."""

    def turns(self, session: Session) -> Sequence[int]:
        """The turns that changed files, oldest first."""

    async def diff(self, session: Session, turn: int | None = None) -> str:
        """What *turn* changed, or the whole session, as a unified diff. Empty if nothing."""

    async def restore(
        self, session: Session, turn: int, *, before: bool = False, overwrite: Overwrite | None = None
    ) -> Restored:
        """Take back what was changed after the end of *turn* (0 for all), and tell the model.

        With *before*, go back to the moment at which *turn* began.
        To rewind the conversation too, do that first, or it would rewind what the model is told.
        """

    async def undo(self, session: Session, *, overwrite: Overwrite | None = None) -> Restored:
        """Take back the newest restore, and tell the model."""


CHECKPOINTS = Service[Checkpoints]("checkpoints")
"""The service of the row `checkpoints`."""
