"""Opening and replacing files whose resolved paths the policy has allowed.

No link is followed on the way, so one that a running command swaps in after the check leads nowhere.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .seam import Invocation, ToolError


def shown(call: Invocation, real: Path) -> str:
    """*real* as the model knows it: relative, if it is in the working folder."""
    cwd = call.cwd.resolve()
    return str(real.relative_to(cwd) if real.is_relative_to(cwd) else real)


def path_subject(locate: Callable[[Invocation, str], Path], call: Invocation) -> str:
    """The path as written, which rules also resolve; or, if the tool will not take it so, the one that it will use.

    A user who is asked to widen the sandbox sees where it really leads.
    """
    written: str = call.arguments.get("file_path") or call.arguments.get("path") or "."
    path = locate(call, written)
    if call.arguments.get("sandbox_permissions"):
        path = Path(os.path.realpath(path))
    elif path == call.caller.cwd / written:
        return written
    cwd = call.caller.cwd.resolve()
    return str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)


@contextmanager
def _folder_of(real: Path, create: bool = False) -> Iterator[int]:
    if os.name != "posix":
        raise ToolError("The file tools need Linux or macOS. On Windows, run dsh in WSL.")
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open(real.anchor, flags)
    try:
        for name in real.parent.parts[1:]:
            if create and not os.access(name, os.F_OK, dir_fd=folder):
                os.mkdir(name, dir_fd=folder)
            folder, above = os.open(name, flags, dir_fd=folder), folder
            os.close(above)
        yield folder
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(real)) from None
    finally:
        os.close(folder)


def open_regular(real: Path) -> BinaryIO:
    """Open a file to read. A pipe or device, which might never end, is refused unopened."""
    with _folder_of(real) as folder:
        name = real.name or "."
        mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode):
            raise ToolError(f"{real} is a folder. List it with glob or ls.")
        if not stat.S_ISREG(mode):
            raise ToolError(f"{real} is not a regular file.")
        return open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")


def replace_file(real: Path, data: bytes) -> None:
    """Write *data* whole or not at all, keeping the mode and, where allowed, the owner."""
    with _folder_of(real, create=True) as folder:
        old = None
        with suppress(FileNotFoundError):
            old = os.stat(real.name, dir_fd=folder, follow_symlinks=False)
        if old and not os.access(real.name, os.W_OK, dir_fd=folder):
            raise ToolError(f"{real} is read-only. Change its mode first, if it is meant to be edited.")
        draft = f".dsh-{os.urandom(6).hex()}.tmp"
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666, dir_fd=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                if old:
                    with suppress(OSError):
                        os.fchown(descriptor, old.st_uid, old.st_gid)
                    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
                os.fsync(descriptor)
            os.replace(draft, real.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise
