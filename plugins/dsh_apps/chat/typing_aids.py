"""What helps with writing a message: history, and the completion of `/commands` and `@files`."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

import anyio.to_thread
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from .paint import one_line

HISTORY_CHARACTERS = 20_000
SEARCHED_FILES = 20_000
OFFERED = 100
_SKIPPED = {"node_modules", "__pycache__", "venv", "target"}
_TYPED = re.compile(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))\Z')


class PrivateHistory(FileHistory):
    """A file that only its owner can read. If it cannot be used, the history lasts for this chat."""

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return ()

    def store_string(self, string: str) -> None:
        if len(string) <= HISTORY_CHARACTERS:
            with suppress(OSError):
                path = Path(os.fsdecode(self.filename))
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                path.touch(0o600)
                path.chmod(0o600)
                super().store_string(string.encode(errors="replace").decode())


class Completions(Completer):
    def __init__(self, cwd: Path, commands: Callable[[], Awaitable[Mapping[str, str]]]) -> None:
        self._cwd = cwd
        self._commands = commands

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        """The entries of the folder that is being typed, then any file below whose path holds the text."""
        if not (match := _TYPED.search(document.current_line_before_cursor[-1000:])):
            return
        typed = match[1] or match[2] or ""
        found = dict.fromkeys(islice(self._beside(typed), OFFERED))
        if typed and not typed.endswith("/") and not typed.startswith(("/", "~", "..")):
            below = (path for path in islice(self._below(), SEARCHED_FILES) if typed.lower() in path.lower())
            found |= dict.fromkeys(sorted(below, key=len)[:OFFERED])
        for path in filter(str.isprintable, found):
            quoted = f'"{path}' + ("" if path.endswith("/") else '"')
            yield Completion(f"@{quoted if ' ' in path else path}", -len(match[0]), path)

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        text = document.text_before_cursor
        if re.fullmatch(r"/\S*", text):
            for name, summary in (await self._commands()).items():
                if name.startswith(text[1:]):
                    yield Completion(f"/{name}", -len(text), display_meta=one_line(summary, 70))
        elif "@" in document.current_line_before_cursor:
            for completion in await anyio.to_thread.run_sync(list, self.get_completions(document, complete_event)):
                yield completion

    def _beside(self, typed: str) -> Iterator[str]:
        folder, slash, start = typed.rpartition("/")
        with suppress(OSError, ValueError), os.scandir(self._cwd / os.path.expanduser(folder + slash)) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.lower().startswith(start.lower()) and (start or not entry.name.startswith(".")):
                    yield folder + slash + entry.name + ("/" if entry.is_dir() else "")

    def _below(self) -> Iterator[str]:
        for root, folders, files in os.walk(self._cwd):
            folders[:] = [name for name in folders if not name.startswith(".") and name not in _SKIPPED]
            prefix = os.path.join(os.path.relpath(root, self._cwd), "").removeprefix("./")
            yield from (prefix + name for name in files)
