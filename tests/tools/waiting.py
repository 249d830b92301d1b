import os
from contextlib import suppress
from pathlib import Path

import anyio


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.01)


def mark():
    """A number of seconds to sleep for, by which the sleeper can be found even in another pid namespace."""
    return f"300.{int.from_bytes(os.urandom(5))}"


def running(word):
    """The processes that have *word* as an argument."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if word.encode() in path.read_bytes().split(b"\0"):
                found.append(int(path.parent.name))
    return found
