"""Checkpoints and code mode, each beside doing without."""

from collections.abc import Iterator

from agent import work
from common import Figure

METHOD = """
Checkpoints are measured in a committed repository of 100,000 files in 2,000 folders. Their cost is the median of seven
turns that append to one file, less the same turn with the row disabled. The first checkpoint, which copies every file,
is shown apart. The code mode figures add up every request of a scripted task that reads 50 files of 4 kB. Without code
mode, the model lists the files, and then reads them all in one step, or one in each.
"""


def figures() -> Iterator[Figure]:
    ms = work("checkpoints.py", 100_000)
    cost = ms["change"] - ms["change without"]
    yield Figure("Checkpoints of a turn that changes a file", "ms", cost, "git status", ms["status"], 3)
    yield Figure("A turn that only reads", "ms", ms["read"], "dsh, no checkpoints", ms["read without"])
    yield Figure("The first checkpoint", "ms", ms["first"], "git status", ms["status"])
    kb = work("code_mode.py")
    work_done = "Requests to read 50 files in code mode"
    yield Figure(work_done, "kB", kb["script"], "dsh, all reads in one step", kb["together"], 0.1)
    yield Figure(work_done, "kB", kb["script"], "dsh, one read a step", kb["in turn"], 0.1)
