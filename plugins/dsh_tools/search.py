"""The `glob` and `grep` tools.

Both list files first and filter that list here. So ripgrep and our stand-in search the same files in the same
order, and neither is given one that the policy hides.
"""

import os
import re
import shutil
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import anyio

from dsh_core import Context, plugin
from dsh_sandbox.seam import Policy

from ._child import child
from ._disk import open_regular, path_subject, shown
from .seam import Invocation, ToolError, add_tool

_MAX_FILES = 200
_MAX_LINES = 250
_MAX_COLUMNS = 300
_SECONDS = 30
_ARGUMENT_BYTES = 100_000
_PYTHON = os.path.realpath(sys.executable)  # not a link in a virtual environment that a tool could change
_LIST = "--no-config --files --null --hidden --no-ignore-global --no-messages --glob=!.git"
_GREP = "--no-config -j1 --text --crlf --null -nH --no-heading --no-messages -M2000 --max-columns-preview -e"


@plugin
def search(ctx: Context) -> None:
    """The `glob` and `grep` tools."""
    for function in (glob, grep):
        add_tool(ctx, function, kind="search", parallel=True, subject=path_subject)


async def glob(call: Invocation, pattern: Annotated[str, "Such as *.py or src/**/*.{ts,js}"], path: str = "") -> str:
    """List the files that match, newest first. Skips what .gitignore names."""
    with _time_limit():
        root, names = await _files(call, call.policy(), path, pattern)
        names = await anyio.to_thread.run_sync(lambda: sorted(names, key=lambda name: -_modified(f"{root}/{name}")))
    lines = [shown(call, root / name) for name in names[:_MAX_FILES]]
    if len(names) > _MAX_FILES:
        lines.append(f"[{len(names) - _MAX_FILES} more files; narrow the pattern or path]")
    return "\n".join(lines) or "No files found."


async def grep(call: Invocation, pattern: str, path: str = "", include: Annotated[str, "A file glob"] = "") -> str:
    """Find the lines that match a regular expression. Skips what .gitignore names."""
    if "\0" in pattern or len(pattern) > 10_000:
        raise ToolError("A pattern holds at most 10000 characters, and no NUL.")
    policy, lines = call.policy(), list[str]()
    labels: dict[str, str | None] = {}
    with _time_limit():
        root, names = await _files(call, policy, path, include)
        async with aclosing(_matches(_ripgrep(policy), pattern, root, names)) as matches:
            async for name, number, text in matches:
                if name not in labels:
                    labels[name] = shown(call, root / name) if _is_text(root / name) else None
                if labels[name] and len(lines) == _MAX_LINES:
                    lines.append(f"[stopped at {_MAX_LINES} lines; narrow the pattern, path or include]")
                    break
                if labels[name]:
                    lines.append(f"{labels[name]}:{number}: {text[:_MAX_COLUMNS]}{'…' * (len(text) > _MAX_COLUMNS)}")
    return "\n".join(lines) or "No matches."


@contextmanager
def _time_limit() -> Iterator[None]:
    with anyio.move_on_after(_SECONDS) as scope:
        yield
    if scope.cancelled_caught:
        raise ToolError(f"The search took over {_SECONDS} s. Narrow the path, or simplify the pattern.")


def _ripgrep(policy: Policy) -> str | None:
    """It runs unconfined, so one that a tool could have written is passed over."""
    found = shutil.which("rg")
    places = (Path(found).absolute(), Path(found).resolve()) if found else ()
    planted = any(place.is_relative_to(root) for place in places for root in (policy.workspace, *policy.writable))
    return None if planted else found


async def _files(call: Invocation, policy: Policy, path: str, pattern: str) -> tuple[Path, list[str]]:
    """A folder, and the sorted names below it that match *pattern* and may be read."""
    from ._walk import matcher, walk

    root = policy.for_reading(call.path(path))
    if pattern.startswith(("/", "../", "~/")):
        raise ToolError("A glob is relative to path. Put the folder in path, and the rest in the glob.")
    wanted = matcher(pattern or "*")
    if root.is_file():
        return root.parent, [root.name] if wanted(root.name) else []
    if not root.is_dir():
        raise ToolError(f"{root} is not a file or folder.")
    if any(root.is_relative_to(system) for system in ("/proc", "/sys")) or root == Path("/"):
        raise ToolError(f"{root} holds the system's live state, which cannot be searched. Name another folder.")
    scope = anyio.CancelScope()
    if rg := _ripgrep(policy):
        in_git = any((folder / ".git").exists() for folder in (root, *root.parents))
        argv = [rg, *_LIST.split(), *([] if in_git else ["--no-require-git"])]
        async with child(argv, cwd=root, env={}, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL) as process:
            listed = iter(os.fsdecode((await process.communicate())[0]).split("\0")[:-1])
    else:
        listed = walk(root, lambda: scope.cancel_called)
    hidden = tuple(f"{secret.relative_to(root)}/" for secret in policy.hidden if secret.is_relative_to(root))
    chosen = (name for name in listed if wanted(name) and not f"{name}/".startswith(hidden))
    try:
        return root, await anyio.to_thread.run_sync(lambda: sorted(chosen), abandon_on_cancel=True)
    finally:
        scope.cancel()


async def _matches(
    rg: str | None, pattern: str, root: Path, names: list[str]
) -> AsyncGenerator[tuple[str, int, str], None]:
    own = [_PYTHON, "-I", "-S", "-W", "ignore", str(Path(__file__).with_name("_grep.py")), pattern]
    command = [rg, *_GREP.split(), pattern, "--"] if rg else own
    done = 0
    while done < len(names):
        batch, size = list[str](), 0
        while size < _ARGUMENT_BYTES and done + len(batch) < len(names):
            batch.append(f"./{names[done + len(batch)]}")
            size += len(os.fsencode(batch[-1])) + 9
        async with child([*command, *batch], cwd=root, env={}, stdin=DEVNULL, stdout=PIPE, stderr=PIPE) as process:
            assert process.stdout and process.stderr
            record = b""
            async for line in process.stdout:
                record += line  # a file's name may hold a line end
                if match := re.fullmatch(rb"(?s)\./([^\0]*)\0(\d+):(.*?)\r?\n", record):
                    record = b""
                    yield os.fsdecode(match[1]), int(match[2]), match[3].decode(errors="replace")
            complaint = (await process.stderr.read()).decode(errors="replace").strip()
        if not complaint:
            done += len(batch)
        elif command is own:
            raise ToolError(f"The pattern is not a valid regular expression: {complaint}.")
        else:
            command = own  # which also knows look-around and back-references


def _modified(path: str) -> int:
    with suppress(OSError):
        return os.lstat(path).st_mtime_ns
    return 0


def _is_text(real: Path) -> bool:
    with suppress(OSError, ToolError), open_regular(real) as file:
        return b"\0" not in file.read(8192)
    return False
