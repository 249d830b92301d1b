"""The host's Unix sockets. Whoever listens on one, such as Docker or a user's bus, acts outside the sandbox."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

NAME_SERVICES = tuple(map(Path, ("/run/nscd", "/run/systemd/resolve", "/run/systemd/userdb", "/var/lib/sss/pipes")))
"""Where the C library looks up hosts and users. These are always allowed."""


def on_host() -> list[str]:
    """The real paths of the socket files that this user could connect to, as far as they can be listed."""
    names: set[str] = set()
    with suppress(OSError), open("/proc/net/unix", "rb") as table:
        names.update(map(os.fsdecode, re.findall(rb"(?m)^(?:\S+ +){7}(/.*)$", table.read())))
    with suppress(OSError), os.scandir("/run") as entries:  # one that is lent to a container is not in its table
        names.update(entry.path for entry in entries if not (entry.is_dir() or entry.is_file()))
    return sorted({os.path.realpath(name) for name in names if _is_socket(name) and os.access(name, os.W_OK)})


def _is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode)
    except OSError:
        return False
