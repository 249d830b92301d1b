"""The terminal: what is finished scrolls away above, and the rest is drawn again in place below it."""

from __future__ import annotations

import io
import logging
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field

import anyio
from prompt_toolkit import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, Dimension, FormattedTextControl, HSplit, Layout, VerticalAlign, Window
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from rich.console import Group, RenderableType
from rich.text import Text

from dsh_core import command_name

from .paint import one_line, paint, plain

FRAME_SECONDS = 0.04
MENU_ROWS = 10
_STYLE = {
    "prompt": "bold ansicyan",
    "completion-menu": "bg:default default",
    "completion-menu.completion.current": "bg:default fg:default reverse",
    "completion-menu.meta.completion": "bg:default ansibrightblack",
    "completion-menu.meta.completion.current": "bg:default default",
    "scrollbar.background": "bg:default",
}


@dataclass(slots=True)
class Dialog:
    title: str
    options: Mapping[str, str]
    """Labels, by what the user types for each."""
    hint: str
    read: Callable[[str], str | None]
    """The answer that some typed text stands for, if any."""
    unasked: bool = True
    """Such a dialog leaves the keys to the input box until the keyboard has rested."""
    armed: bool = False
    wrong: bool = False
    answer: str | None = None
    done: anyio.Event = field(default_factory=anyio.Event)


class _Output(Vt100_Output):
    """Sends a frame in one piece, so that nothing flickers and no paste arrives while bracketing is off."""

    held = False

    def flush(self) -> None:
        if not self.held:
            with suppress(OSError):  # the terminal has gone, which the input notices
                super().flush()


class _Lines(io.TextIOBase):
    """Stands in for standard output and error, where reports, warnings and plugins' prints go."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._rest = ""

    def write(self, text: str) -> int:
        lines, newline, self._rest = (self._rest + text).rpartition("\n")
        if newline:
            self._show(lines)
        return len(text)

    def fileno(self) -> int:
        return 2


class Screen:
    """Its owner sets the callbacks, and then calls `run`."""

    def __init__(self, history: History, completer: Completer, quiet: float) -> None:
        self.submit: Callable[[str], object] = lambda text: None
        self.interrupt: Callable[[], bool] = lambda: False
        """Stops whatever is running, and says whether anything was."""
        self.expand: Callable[[], None] = lambda: None
        self.live: Callable[[], list[str]] = list
        """The rows of what is unfinished. It may print what has become finished."""
        self.status: Callable[[], str] = str
        self._quiet = quiet
        self._pressed = 0.0
        self._leaving = False
        self._printed: list[str] = []
        self._rows: list[str] = []
        self._dialog: Dialog | None = None
        self._dialogs = anyio.Lock()
        self._draft = Buffer(completer, history=history, complete_while_typing=True)
        self._input = BufferControl(self._draft)
        output = _Output.from_pty(sys.stdout, default_color_depth=ColorDepth.from_env())
        assert isinstance(output, _Output)
        output.enable_cpr = False
        self._output = output
        self._app: Application[None] = Application(
            self._layout(),
            Style.from_dict(_STYLE),
            key_bindings=self._keys(),
            erase_when_done=True,
            min_redraw_interval=FRAME_SECONDS,
            before_render=self._before_frame,
            after_render=self._after_frame,
            output=output,
        )
        self._app.ttimeoutlen = 0.1
        self._app.timeoutlen = 0.3  # how long Esc may still become Alt and another key
        self._app.key_processor.before_key_press += self._note_key

    @property
    def width(self) -> int:
        return self._output.get_size().columns - 1

    @property
    def height(self) -> int:
        return self._output.get_size().rows

    async def run(self, started: Callable[[], None]) -> None:
        """Take keys until `exit`. *started* is called once that can be."""
        logger, handler = logging.getLogger("dsh"), logging.StreamHandler(_Lines(self._aside))
        handler.setLevel(logging.WARNING)
        logger.addHandler(handler)
        try:
            with redirect_stdout(_Lines(self._aside)), redirect_stderr(_Lines(self._aside)), suppress(EOFError):
                await self._app.run_async(started, set_exception_handler=False, handle_sigint=False)
        finally:
            logger.removeHandler(handler)

    def exit(self) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit()

    def redraw(self) -> None:
        self._app.invalidate()

    def print(self, *things: RenderableType) -> None:
        self.print_rows(paint(Group(*things), self.width))

    def print_rows(self, rows: list[str]) -> None:
        if rows:
            self._printed.extend(rows)
            self.redraw()

    def flush(self) -> None:
        """Write what was printed. Each frame does this; call it once more after `run`."""
        rows = self._printed[:]
        del self._printed[: len(rows)]  # a thread may be adding more
        self._output.write_raw("".join(f"{row}\r\n" for row in rows))
        self._output.flush()

    @property
    def typed(self) -> str:
        return self._draft.text

    def draft(self, text: str) -> None:
        self._draft.document = Document(text)

    async def ask(self, dialog: Dialog, *above: RenderableType) -> str | None:
        """The user's answer, or `None` if they back out. Dialogs take turns."""
        async with self._dialogs:
            try:
                self._dialog, shown = dialog, time.monotonic()
                self.print(*above)
                self.redraw()
                while dialog.unasked and (left := max(shown, self._pressed) + self._quiet - time.monotonic()) > 0:
                    await anyio.sleep(left)
                self._draft.cancel_completion()
                self._input.buffer, dialog.armed = Buffer(), True
                self.redraw()
                await dialog.done.wait()
                return dialog.answer
            finally:
                self._input.buffer, self._dialog = self._draft, None
                self.redraw()

    def _aside(self, text: str) -> None:
        self.print(plain(text.removeprefix(f"{command_name()}: "), "yellow"))

    def _note_key(self, _: object) -> None:
        self._pressed = time.monotonic()

    # Drawing

    def _before_frame(self, app: Application[None]) -> None:
        self._output.held = True
        self._rows = self.live()
        if self._printed:
            app.renderer.erase()
            self.flush()

    def _after_frame(self, app: Application[None]) -> None:
        self._output.held = False
        self._output.flush()

    def _layout(self) -> Layout:
        def rows(get: Callable[[], list[str]]) -> Window:
            return Window(FormattedTextControl(lambda: ANSI("\n".join(get()))), dont_extend_height=True)

        box = Window(
            self._input,
            height=lambda: Dimension(min=1, max=max(1, self.height // 3)),
            dont_extend_height=True,
            wrap_lines=True,
            get_line_prefix=lambda line, wraps: [("class:prompt", "  " if line or wraps else self._mark())],
        )
        parts = [rows(self._above), box, rows(self._below), CompletionsMenu(max_height=MENU_ROWS)]
        return Layout(HSplit(parts, align=VerticalAlign.TOP), box)

    def _mark(self) -> str:
        return "? " if self._dialog and self._dialog.armed else "> "

    def _above(self) -> list[str]:
        rows = paint(Group(*self._dialog_lines(self._dialog)), self.width) if self._dialog else self._rows
        return rows[-max(1, self.height - 3 - min(self._input.buffer.document.line_count, self.height // 3)) :]

    def _below(self) -> list[str]:
        return paint(plain("Ctrl-C again to leave" if self._leaving else self.status(), "dim"), self.width)

    def _dialog_lines(self, dialog: Dialog) -> list[Text]:
        keys, typed = list(dialog.options), self._input.buffer.text.strip() if dialog.armed else ""
        first = max(0, keys.index(typed) - MENU_ROWS + 1) if typed in keys else 0
        lines = [Text(), plain(dialog.title, "bold")]
        for key in keys[first : first + MENU_ROWS]:
            style = "bold cyan" if key == typed else "" if dialog.armed else "dim"
            lines.append(plain(f"{'›' if key == typed else ' '} {key:>2}  {one_line(dialog.options[key], 400)}", style))
        if (more := len(keys) - first - MENU_ROWS) > 0:
            lines.append(Text(f"      and {more} more", "dim"))
        hint = dialog.hint if dialog.armed else "Waiting for a pause in your typing"
        return [*lines, Text(hint, "bold yellow" if dialog.wrong else "dim")]

    # Keys

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        asking = Condition(lambda: bool(self._dialog and self._dialog.armed))
        empty = Condition(lambda: not self._input.buffer.text)
        keys.add("enter", filter=~asking)(self._send)
        keys.add("enter", filter=asking)(self._answer)
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        keys.add("c-j")(lambda event: event.current_buffer.insert_text("\n"))
        keys.add("up", filter=asking)(lambda event: self._move(-1))
        keys.add("down", filter=asking)(lambda event: self._move(1))
        keys.add("escape", filter=asking, eager=True)(lambda event: self._dialog.done.set() if self._dialog else None)
        keys.add("escape", filter=~asking)(self._escape)
        keys.add("c-o")(lambda event: self.expand())
        keys.add("c-c")(self._stop)
        keys.add("c-d", filter=empty & ~asking)(lambda event: self.exit())
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        self._draft.on_text_changed += lambda _: setattr(self, "_leaving", False)
        return keys

    def _send(self, event: KeyPressEvent) -> None:
        box = self._draft
        picked = box.complete_state.current_completion if box.complete_state else None
        if picked and picked.text.startswith("@"):
            box.complete_state = None
            box.insert_text("" if picked.text.endswith("/") else " ")
        elif box.document.text_before_cursor.endswith("\\"):
            box.delete_before_cursor()
            box.insert_text("\n")
        elif text := box.text.strip():
            box.reset(append_to_history=not box.text.startswith(" "))
            self.submit(text)

    def _answer(self, event: KeyPressEvent) -> None:
        if (dialog := self._dialog) and not dialog.done.is_set():
            text = self._input.buffer.text
            self._input.buffer.reset()
            dialog.answer = dialog.read(text.strip())
            dialog.wrong = dialog.answer is None
            if not dialog.wrong:
                dialog.done.set()
            elif self._draft.text or " " in text:  # the rest of a message, typed without looking up
                self._draft.insert_text(text, fire_event=False)

    def _move(self, by: int) -> None:
        box, keys = self._input.buffer, list(self._dialog.options) if self._dialog else []
        if keys:
            at = keys.index(box.text) + by if box.text in keys else min(by, 0)
            box.document = Document(keys[at % len(keys)])

    def _escape(self, event: KeyPressEvent) -> None:
        if self._draft.complete_state:
            self._draft.cancel_completion()
        else:
            self.interrupt()

    def _stop(self, event: KeyPressEvent) -> None:
        if self._dialog and not self._dialog.unasked:  # a menu goes, and the turn behind it does not
            self._dialog.done.set()
            return
        if self.interrupt():
            return
        if self._draft.text:
            self._draft.reset()
        elif self._leaving:
            self.exit()
        else:
            self._leaving = True
