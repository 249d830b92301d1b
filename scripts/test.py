"""Set up, then run the tests. Arguments go to pytest."""

import os
import sys

from environment import prepare, run

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # else each of hundreds of processes compiles all that it imports
run(prepare("test") / "pytest", *(sys.argv[1:] or ["-q", "-n", "auto", "--dist", "loadfile"]))
