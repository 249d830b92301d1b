"""Killing the descendants of a command that left its process group. They are known by a mark in their environment.

One look is not enough. A process shows no environment while it is inside `exec`, and it can fork between being
listed and being killed. So both sweeps, ours and the watchdog's, repeat until they find nothing in doubt.
"""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import anyio

_PATIENCE_SECONDS = 2
# Fields of /proc/PID/stat, counted from the one after the program's name.
_MEMORY_SIZE, _CODE_START, _ENVIRONMENT_START, _ENVIRONMENT_END = 20, 23, 47, 48

SWEEP_SCRIPT = """\
quiet=0 rounds=0
while [ $quiet -lt 10 ] && [ $((rounds += 1)) -lt 200 ]; do
  quiet=$((quiet + 1))
  for p in $(command -p grep -lsF "DSH_COMMAND=$mark" /proc/[0-9]*/environ); do
    p=${p#/proc/}; kill -9 "${p%/*}"; quiet=0
  done
  command -p grep -qsE '\\) .( [-0-9]+){19} [1-9][0-9]* [0-9]+ [0-9]+ 0 ' /proc/[0-9]*/stat && quiet=0
done"""
"""The same sweep in `sh`, for when the harness has died. It expects `$mark`."""


async def kill_strays(leader: int, mark: bytes) -> None:
    """Kill every process that carries *mark*. Only those younger than *leader* are read."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _sweep(leader, b"DSH_COMMAND=" + mark) and time.monotonic() < deadline:
        await anyio.sleep(0.001)


def _sweep(leader: int, variable: bytes) -> bool:
    """Whether another sweep is needed."""
    again = False
    for pid in _younger_than(leader):
        with suppress(OSError):
            environment = _read(pid, "environ")
            if not environment:
                again |= _may_have_environment(pid)
            elif variable in environment:
                os.kill(pid, signal.SIGKILL)
                again = True
    return again


def _younger_than(leader: int) -> list[int]:
    try:
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        newest = int(Path("/proc/loadavg").read_bytes().split()[-1])
    except OSError:  # Linux alone has these
        return []
    wrapped_around = newest < leader
    return pids if wrapped_around else [pid for pid in pids if pid > leader]


def _may_have_environment(pid: int) -> bool:
    """Whether a process that showed none is inside `exec`, or was then. A zombie has no memory."""
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    inside_exec = fields[_CODE_START] == b"0"
    has_one_now = fields[_ENVIRONMENT_START] != fields[_ENVIRONMENT_END]
    return fields[_MEMORY_SIZE] != b"0" and (inside_exec or has_one_now)


def _read(pid: int, name: str) -> bytes:
    # In one call: an `exec` between two would cut the text short.
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read(1 << 21)
