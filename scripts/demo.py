"""Set up, then run `dsh demo`."""

from environment import prepare, run

run(prepare() / "dsh", "demo")
