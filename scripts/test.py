"""Set up, then run the tests. Arguments go to pytest."""

import sys

from environment import prepare, run

run(prepare("test") / "pytest", *(sys.argv[1:] or ["-q", "-n", "auto", "--dist", "loadfile"]))
