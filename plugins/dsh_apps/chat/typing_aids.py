"""What helps with writing a message: history, and the completion of `/commands` and `@files`."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import anyio.to_thread
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from .. import file_names
from .paint import one_line

HISTORY_CHARACTERS = 20_000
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
        if not (match := _TYPED.search(document.current_line_before_cursor[-1000:])):
            return
        for path in file_names.matching(self._cwd, match[1] or match[2] or ""):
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
