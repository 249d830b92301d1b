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
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import anyio

from dsh_core import Context, plugin
from dsh_sandbox.seam import Policy

from ._child import child
from ._disk import open_regular, path_subject, shown
from ._names import hint, located_to_read
from .seam import Invocation, ToolError, ToolResult, add_tool, in_thread

_MAX_FILES = 200
_MAX_VALUES = 10_000
"""The paths that a program gets, which cost the model nothing."""
_MAX_LINES = 250
_MAX_COLUMNS = 300
_MAX_CONTEXT = 20
_LARGE_BYTES = 1 << 20
_SECONDS = 30
_ARGUMENT_BYTES = 100_000
_PYTHON = os.path.realpath(sys.executable)  # not a link in a virtual environment that a tool could change
_LIST = "--no-config --files --null --hidden --no-ignore-global --no-messages --glob=!.git"
_GREP = "--no-config -j1 --text --crlf --null -nH --no-heading --no-messages -M2000 --max-columns-preview"


class _Line(NamedTuple):
    name: str
    number: int
    text: str
    matches: bool
    """False for a line that is only context."""


@plugin
def search(ctx: Context) -> None:
    """The `glob` and `grep` tools."""
    subject = partial(path_subject, located_to_read)
    paths = "{root: str, paths: list[str], truncated: bool}"
    matches = "{matches: list[{path: str, line: int, text: str}], truncated: bool}"
    add_tool(ctx, glob, kind="search", parallel=True, subject=subject, returns=paths)
    add_tool(ctx, grep, kind="search", parallel=True, subject=subject, returns=matches)


async def glob(
    call: Invocation, pattern: Annotated[str, "Such as *.py or src/**/*.{ts,js}"], path: str = ""
) -> ToolResult:
    """Find files by name, newest first. Skips what .gitignore names."""
    with _time_limit():
        root, names = await _files(call, call.policy(), path, pattern)
        names = await in_thread(call.gen, lambda: sorted(names, key=lambda name: -_modified(f"{root}/{name}")))
    folder = os.path.join(shown(call, root), "").removeprefix("./")
    paths = [folder + name for name in names[:_MAX_VALUES]]
    lines = paths[:_MAX_FILES]
    if len(names) > _MAX_FILES:
        lines.append(f"[{len(names) - _MAX_FILES} more files; narrow the pattern or path]")
    value = {"root": str(call.cwd), "paths": paths, "truncated": len(names) > len(paths)}
    return ToolResult.of("\n".join(lines) or "No files found.", value=value)


async def grep(
    call: Invocation,
    pattern: str,
    path: str = "",
    include: Annotated[str, "A file glob"] = "",
    context: Annotated[int, "Lines around"] = 0,
) -> ToolResult:
    """Search the text inside files, by regular expression. Skips what .gitignore names."""
    if "\0" in pattern or len(pattern) > 10_000:
        raise ToolError("A pattern holds at most 10000 characters, and no NUL.")
    policy, found, truncated = call.policy(), list[_Line](), False
    labels: dict[str, str | None] = {}
    with _time_limit():
        root, names = await _files(call, policy, path, include)
        # Either engine would hold a large binary file whole, as one line.
        names = await in_thread(call.gen, lambda: [name for name in names if not _is_large_binary(root, name)])
        context = max(0, min(context, _MAX_CONTEXT))
        async with aclosing(_matches(_ripgrep(policy), pattern, context, root, names)) as lines:
            async for line in lines:
                if line.name not in labels:
                    labels[line.name] = shown(call, root / line.name) if _is_text(root / line.name) else None
                if label := labels[line.name]:
                    if truncated := len(found) == _MAX_LINES:
                        break
                    found.append(line._replace(name=label))
    rows = list(map(_row, found))
    if truncated:
        rows.append(f"[stopped at {_MAX_LINES} lines; narrow the pattern, path or include]")
    matches = [{"path": line.name, "line": line.number, "text": line.text} for line in found if line.matches]
    text = "\n".join(rows) or f"No matches.{_why_none(pattern, include, names)}"
    return ToolResult.of(text, value={"matches": matches, "truncated": truncated})


def _why_none(pattern: str, include: str, names: list[str]) -> str:
    """A sentence on a slip that may be the cause, lest the model conclude that the text is not there."""
    if include and not names:
        return " No file fits include, which is a glob relative to path, such as *.py."
    if "\\|" in pattern:
        return " For alternatives, write | with no backslash."
    if "\n" in pattern or "\\n" in pattern:
        return " A match cannot span lines."
    return ""


def _row(line: _Line) -> str:
    mark = ":" if line.matches else "-"
    text = f"{line.text[:_MAX_COLUMNS]}…" if len(line.text) > _MAX_COLUMNS else line.text
    return f"{line.name}{mark}{line.number}{mark} {text}"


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
    from ._walk import fixed_start, matcher, walk

    root = policy.for_reading(located_to_read(call, path or "."))
    pattern = pattern.removeprefix(f"{root}/")
    if pattern.startswith(("/", "../", "~/")):
        raise ToolError("A glob is relative to path. Put the folder in path, and the rest in the glob.")
    wanted = matcher(pattern or "*")
    if root.is_file():
        return root.parent, [root.name] if wanted(root.name) else []
    if not root.is_dir():
        raise ToolError(f"{root} is not a file or folder.{hint(call, root)}")
    if any(root.is_relative_to(system) for system in ("/proc", "/sys")) or root == Path("/"):
        raise ToolError(f"{root} holds the system's live state, which cannot be searched. Name another folder.")
    scope = anyio.CancelScope()
    if rg := _ripgrep(policy):
        in_git = any((folder / ".git").exists() for folder in (root, *root.parents))
        argv = [rg, *_LIST.split(), *([] if in_git else ["--no-require-git"])]
        async with child(argv, cwd=root, env={}, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL) as process:
            listed = iter(os.fsdecode((await process.communicate())[0]).split("\0")[:-1])
    else:
        listed = walk(root, lambda: scope.cancel_called, fixed_start(pattern))
    hidden = tuple(f"{secret.relative_to(root)}/" for secret in policy.hidden if secret.is_relative_to(root))
    chosen = (name for name in listed if wanted(name) and not f"{name}/".startswith(hidden))
    try:
        return root, await in_thread(call.gen, lambda: sorted(chosen))
    finally:
        scope.cancel()


async def _matches(
    rg: str | None, pattern: str, context: int, root: Path, names: list[str]
) -> AsyncGenerator[_Line, None]:
    own = [_PYTHON, "-I", "-S", "-W", "ignore", str(Path(__file__).with_name("_grep.py")), str(context), pattern]
    command = [rg, *_GREP.split(), f"-C{context}", "--no-context-separator", "-e", pattern, "--"] if rg else own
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
                if match := re.fullmatch(rb"(?s)\./([^\0]*)\0(\d+)([:-])(.*?)\r?\n", record):
                    record = b""
                    yield _Line(
                        os.fsdecode(match[1]), int(match[2]), match[4].decode(errors="replace"), match[3] == b":"
                    )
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


def _is_large_binary(root: Path, name: str) -> bool:
    with suppress(OSError):
        return os.lstat(f"{root}/{name}").st_size > _LARGE_BYTES and not _is_text(root / name)
    return False


def _is_text(real: Path) -> bool:
    with suppress(OSError, ToolError), open_regular(real) as file:
        return b"\0" not in file.read(8192)
    return False
