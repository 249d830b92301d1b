"""Background jobs. They belong to their agent, so they outlive calls, turns and reloads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from dsh_core import Flag, Service

from .calls import Caller


class Job(Protocol):
    """Work that goes on in the background after its call has returned."""

    @property
    def label(self) -> str:
        """What it runs, such as a command line."""

    @property
    def status(self) -> str:
        """`running`, or how it ended, such as `exit code: 0`."""

    @property
    def done(self) -> Flag: ...

    def take_output(self) -> str:
        """What it has printed since this was last called."""

    async def stop(self, status: str = "killed") -> None:
        """End it, with that status if it was still running, and return once `done` is set."""


class Jobs(Protocol):
    """Keeps each agent's background jobs."""

    def of(self, session_id: str) -> Mapping[str, Job]:
        """The jobs of a session that is open in this process, by id, with those that have ended."""

    def check_room(self, caller: Caller) -> None:
        """Raises `ToolError` if the agent can have no further job. Call it before starting the work."""

    def add(self, caller: Caller, job: Job, kind: str) -> str:
        """Hand running work to its agent, and return its id, `KIND-N`.

        The agent stays open while it runs, and stops it on closing. The user and the model are told of its end.
        """


JOBS = Service[Jobs]("jobs")
"""The service of the row `tool-jobs`."""
