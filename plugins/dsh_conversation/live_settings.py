"""Row `live-settings`: an edit to `settings.yaml` applies from the next request, with no `--watch`."""

from __future__ import annotations

from contextlib import suppress

from dsh_agent.seam import BEFORE_STEP
from dsh_core import CompositionError, Context, Generation, home, plugin
from dsh_tools.seam import Caller


@plugin
def live_settings(ctx: Context) -> None:
    """Read settings.yaml again before a request, if it has changed. No other file is read, and no code is loaded."""
    path = home() / "settings.yaml"

    def stamp() -> tuple[int, int] | None:
        with suppress(OSError):
            return (stat := path.stat()).st_mtime_ns, stat.st_size
        return None

    loaded = stamp()

    async def before_step(gen: Generation, caller: Caller) -> None:
        nonlocal loaded
        if (now := stamp()) != loaded:
            loaded = now
            with suppress(CompositionError):  # the tree reports it, and the old settings serve on
                await ctx.tree.reread(path)

    ctx.on(BEFORE_STEP, before_step)
