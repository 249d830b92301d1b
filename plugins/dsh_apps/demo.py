"""`dsh demo`: the real kernel, agent and sandbox in a temporary folder, with a script in place of a model."""

from __future__ import annotations

import argparse
import os
import textwrap
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from dsh_agent.seam import AGENTS, Agent, AgentEvent
from dsh_core import MAIN, CompositionError, Context, Tree, command_name, plugin
from dsh_llm.seam import Message, TextDelta
from dsh_sessions.seam import Events, LogEvent

APP = """\
- include: base
- {id: sandbox-policy, config: {mode: workspace-write}}
- {id: agent-default-model, config: {provider: scripted, model: script}}
- {id: agent-loop, config: {maxSteps: 5}}
- {id: style, name: "./style.py:style"}
- include: ./script.yml
"""
SCRIPT = """\
- id: scripted-model
  name: llm-scripted
  config:
    delayMs: 25
    replies:
      - toolCalls:
          - name: bash
            arguments: {description: Write twice, command: "echo hi > hello.txt; echo hi >> $DSH_HOME/AGENTS.md"}
      - That was one write inside my folder and one outside it.
      - This answer began before the edit, so every word of it goes through the old code, down to the very last one.
      - This one began after it.
      - Still here, on the last good generation.
"""
STYLE = """\
from dsh_core import plugin
from dsh_llm.seam import STREAM, TextDelta

restyle = str.lower


async def styled(call, next):
    async for chunk in next():
        yield TextDelta(chunk.index, restyle(chunk.text)) if isinstance(chunk, TextDelta) else chunk


@plugin
def style(ctx):
    ctx.on(STREAM, styled)
"""
CLOSING = """
To use a real model, set a key and give it a task:
   export DEEPSEEK_API_KEY=...     # or ANTHROPIC_API_KEY, OPENAI_API_KEY, ...; `{command} models` lists the rest
   {command} "Explain this repository"   # add --watch to edit the harness while it runs"""


class Tour:
    def __init__(self, root: Path, tree: Tree, agent: Agent) -> None:
        self._root = root
        self._tree = tree
        self._agent = agent
        self._generation = 0
        self._words = 0
        self._in_line = False
        self._under_way = anyio.Event()

    async def run(self) -> None:
        print("\n1. This YAML...\n" + textwrap.indent(APP, "   ") + "   ...became this tree:")
        self._draw()

        print("\n2. A turn with a sandboxed tool call")
        await self._ask("Write a greeting here, and another into the harness's home.")
        inside, outside = (self._root / "work/hello.txt").exists(), (self._root / "home/AGENTS.md").read_text()
        if not inside:
            self._say("No sandbox could start on this machine, so dsh refused to run the command at all.")
        else:
            self._say(f"On disk: hello.txt was written, and the home was {'CHANGED' if outside else 'not changed'}.")

        print("\n3. A plugin is edited while an answer streams")
        await self._ask("Talk for a while.", self._edit_plugin)
        await self._tree.drained()
        self._say("That call is over, so the old code has been disposed of.")
        await self._ask("And now?")

        print("\n4. A broken edit is refused, and service goes on")
        await self._edit("app.yml", "maxSteps", "maxStpes")
        await self._ask("Are you still there?")

    def _draw(self) -> None:
        rows = [row for row in self._tree.rows() if row.state != "disabled"]
        for top in (row for row in rows if row.parent is None):
            members = ", ".join(row.id for row in rows if row.parent == top.id)
            head = f"   - {top.id:<15}"
            lines = textwrap.wrap(members or top.name, 80, break_on_hyphens=False)
            print(head + f"\n{' ' * len(head)}".join(lines))

    async def _ask(self, prompt: str, meanwhile: Callable[[], Coroutine[None, None, None]] | None = None) -> None:
        self._say(f"you: {prompt}")
        self._words, self._under_way = 0, anyio.Event()
        async with anyio.create_task_group() as tasks:
            if meanwhile:
                tasks.start_soon(meanwhile)
            result = await self._agent.run(prompt, self._show)
            self._under_way.set()
        self._end_line()
        if result.reason != "completed":
            raise SystemExit(f"the demo's turn failed: {result.error or result.reason}")

    async def _edit_plugin(self) -> None:
        await self._under_way.wait()
        await self._edit("style.py", "str.lower", "str.upper")

    async def _edit(self, name: str, old: str, new: str) -> None:
        path = self._root / name
        path.write_text(path.read_text().replace(old, new))
        self._say(f"* {name} is saved with {new} in place of {old}")
        try:
            await self._tree.reload()
        except CompositionError as error:
            self._say(f"* refused: {str(error).replace(f'{self._root}{os.sep}', '')}")
        else:
            self._say(f"* {self._tree.history[-1]}")

    def _show(self, event: AgentEvent) -> None:
        if isinstance(event, TextDelta):
            if not self._in_line:
                print(f"   scripted model, generation {self._generation}: {'...' if self._words else ''}", end="")
            print(event.text, end="", flush=True)
            self._in_line, self._words = True, self._words + 1
            if self._words == 6:
                self._under_way.set()
        elif isinstance(event, LogEvent):
            if event.type == Events.STEP_START:
                self._generation = event.data["generation"]
            elif event.type == Events.TOOL_CALL:
                self._say(f"{event.data['name']}: {event.data['arguments']}")
            elif event.type == Events.TOOL_RESULT:
                self._say(textwrap.indent(Message.from_json(event.data["message"]).text, "  | "))

    def _say(self, text: str) -> None:
        self._end_line()
        print(textwrap.indent(text, "   "), flush=True)

    def _end_line(self) -> None:
        if self._in_line:
            print()
        self._in_line = False


@contextmanager
def _stage() -> Iterator[Path]:
    """A temporary home and working folder, which this process uses until the block ends."""
    before = dict(os.environ)
    with TemporaryDirectory(prefix="dsh-demo-") as folder:
        root = Path(folder).resolve()
        for name in ("home", "work"):
            (root / name).mkdir()
        for name, text in {"app.yml": APP, "script.yml": SCRIPT, "style.py": STYLE, "home/AGENTS.md": ""}.items():
            (root / name).write_text(text)
        os.environ.update(DSH_HOME=str(root / "home"), DSH_AGENTS_HOME=str(root / "home"))
        try:
            with chdir(root / "work"):
                yield root
        finally:
            os.environ.clear()
            os.environ.update(before)


async def _main(argv: Sequence[str]) -> int:
    about = "A short tour that needs no key and no network."
    argparse.ArgumentParser(f"{command_name()} demo", description=about).parse_args(argv)
    print("dsh demo. The model is a script; the kernel, agent, tools and sandbox are real, in a temporary folder.")
    with _stage() as root:
        async with Tree.open(root / "app.yml", report=lambda report: None) as tree:
            with tree.hold(AGENTS) as agents:
                async with agents.open() as agent:
                    await Tour(root, tree, agent).run()
    print(CLOSING.format(command=command_name()))
    return 0


@plugin(provides=[MAIN])
def demo(ctx: Context) -> None:
    """Show the tree, a sandboxed turn, a live edit and a refused one."""
    ctx.provide(MAIN, _main)
