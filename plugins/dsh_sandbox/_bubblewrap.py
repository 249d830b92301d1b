"""A policy as bubblewrap's options. Later mounts cover earlier ones."""

from __future__ import annotations

import os
from pathlib import Path

from .seam import Policy

_ROOT, _TMP = Path("/"), Path("/tmp")


def options(policy: Policy, cwd: Path) -> list[str]:
    roots = sorted(root for root in policy.writable if root.exists())
    args = ["--bind" if _ROOT in roots else "--ro-bind", "/", "/"]
    args += ["--dev", "/dev", "--proc", "/proc", "--ro-bind-try", "/proc/sys", "/proc/sys"]
    # A private /tmp serves programs that ignore $TMPDIR, and hides the sockets of tmux, X11 and ssh-agent.
    private = bool(roots) and _TMP.is_dir() and not _inside(_TMP, roots)
    if private:
        args += ["--tmpfs", "/tmp"]
    visible = [*roots]
    if private and _TMP in cwd.parents and not _inside(cwd, roots):
        visible.append(cwd)
        args += ["--ro-bind", str(cwd), str(cwd)]

    hidden = [path for path in policy.hidden if os.path.exists(path)]
    hidden = [path for path in hidden if not (private and _TMP in path.parents) or _inside(path, visible)]
    hidden = [path for path in hidden if not _inside(path.parent, hidden)]
    protected = [
        path
        for path in policy.protected
        if (_inside(path, roots) or any(_inside(root, [path]) for root in roots)) and os.path.exists(path)
    ]
    # A mount point cannot be renamed, so no folder above a guarded path can be swapped for another.
    pinned = {above for path in protected + hidden for above in path.parents if _inside(above, roots)}
    for path in sorted({*roots, *pinned} - {_ROOT}):
        args += ["--bind", str(path), str(path)]
    for path in protected:
        args += ["--ro-bind", str(path), str(path)]
    for path in hidden:
        name = str(path)
        args += ["--tmpfs", name, "--remount-ro", name] if path.is_dir() else ["--ro-bind", os.devnull, name]
    if not policy.network:
        args.append("--unshare-net")
    args += ["--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--die-with-parent", "--new-session"]
    return [*args, "--chdir", str(cwd), "--"]


def _inside(path: Path, roots: list[Path]) -> bool:
    """`is_relative_to` would cost a millisecond for each command."""
    return f"{path}/".startswith(tuple(f"{root}".rstrip("/") + "/" for root in roots))
