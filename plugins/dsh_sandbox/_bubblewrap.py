"""A policy as bubblewrap's options. Later mounts cover earlier ones."""

from __future__ import annotations

import os
from pathlib import Path

from . import _sockets
from .seam import Policy, within

_TMP = "/tmp"


def options(policy: Policy, cwd: Path) -> list[str]:
    roots = {str(root) for root in (*policy.writable, policy.scratch) if root and os.path.exists(root)}
    roots = {root for root in roots if not within(root, roots - {root})}
    args = ["--bind" if "/" in roots else "--ro-bind", "/", "/"]
    args += ["--dev", "/dev", "--proc", "/proc", "--ro-bind-try", "/proc/sys", "/proc/sys"]

    # A private /tmp serves programs that ignore $TMPDIR. What the command needs of the host's is put back.
    private = bool(policy.writable) and os.path.isdir(_TMP) and not within(_TMP, roots)
    needed = {str(path) for path in (cwd, *policy.checkouts, *policy.sockets)} - {_TMP} if private else set()
    put_back = sorted(path for path in needed if within(path, [_TMP]) and not within(path, roots))
    if private:
        args += ["--tmpfs", _TMP]
    for path in put_back:
        args += ["--ro-bind-try", path, path]

    def visible(path: str) -> bool:
        covered = within(path, ["/dev"]) or (private and within(path, [_TMP]))
        return not covered or within(path, [*roots, *put_back])

    allowed: list[str | Path] = [*roots, *policy.sockets, *_sockets.NAME_SERVICES]
    hidden = [str(path) for path in policy.hidden if os.path.exists(path)]
    hidden += [path for path in _sockets.on_host() if not within(path, allowed)]
    hidden = [path for path in hidden if visible(path)]
    hidden = [path for path in hidden if not within(os.path.dirname(path), hidden)]
    read_only = [
        path
        for path in map(str, (*policy.protected, *policy.guarded))
        if (within(path, roots) or any(within(root, [path]) for root in roots)) and can_mount(path)
    ]
    # A mount point cannot be renamed, so no folder above a guarded path can be swapped for another.
    pinned = {str(above) for path in read_only + hidden for above in Path(path).parents if within(above, roots)}
    for path in sorted((roots | pinned) - {"/"}):
        args += ["--bind", path, path]
    for path in read_only:
        args += ["--ro-bind", path, path]
    for path in hidden:
        args += ["--tmpfs", path, "--remount-ro", path] if os.path.isdir(path) else ["--ro-bind", os.devnull, path]
    if not policy.network:
        args.append("--unshare-net")
    args += ["--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--die-with-parent", "--new-session"]
    return [*args, "--chdir", str(cwd), "--"]


def can_mount(path: str | Path) -> bool:
    """Whether a mount can cover *path*. One on a link would cover its target, and leave the link to be replaced."""
    return os.path.exists(path) and not (os.path.islink(path) or os.path.islink(os.path.dirname(path)))
