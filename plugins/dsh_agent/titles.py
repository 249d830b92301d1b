"""Row `session-title`: names a session after its first prompt, at no cost unless a model is to write it."""

from __future__ import annotations

from contextlib import suppress

import anyio
from pydantic import Field

from dsh_core import Context, Flag, Generation, plugin
from dsh_llm.seam import DEFAULT_MODEL, LLM, LlmError, Message, Request, Text
from dsh_sessions.seam import Events, Session, SessionError
from dsh_tools.seam import Caller

from .config import Settings
from .seam import BEFORE_STEP, Turn

LENGTH = 60
SECONDS = 4
"""The longest that closing an agent waits for a model's title."""
INSTRUCTIONS = "Name the task below in at most six words, in its own language. Do not do it. Reply with the name alone."


class Config(Settings):
    generate: bool = Field(False, description="Have a model write the title, beside the first turn.")
    model: str | None = Field(None, description="PROVIDER/MODEL for that; by default the agent's.")


@plugin(config=Config)
def titles(ctx: Context, config: Config) -> None:
    """Give each session a title."""

    def name(gen: Generation, caller: Caller) -> None:
        session = caller.session
        if session.last(Events.TITLE):
            return
        typed = ((seq, block) for seq, m in session.history if m.kind == "user" for block in m.content)
        seq, prompt = next(((seq, block.text) for seq, block in typed if isinstance(block, Text)), (0, ""))
        _log(session, prompt, seq, "fallback")
        if config.generate and prompt.strip() and not session.info.parent:
            done = Flag()
            caller.resources.push_async_callback(_wait, done)
            ctx.spawn(generate, Turn.of(caller), prompt[:2000], seq, done)

    async def generate(turn: Turn, prompt: str, seq: int, done: Flag) -> None:
        try:
            with ctx.lease() as gen, suppress(LlmError, SessionError):  # the first words will do
                choice = await gen[DEFAULT_MODEL].choose(gen, config.model or turn.agent.options.model)
                info = gen[LLM].prepare(gen, Request(choice.provider, choice.model, ())).model
                request = Request(
                    choice.provider,
                    choice.model,
                    (Message.user(prompt),),
                    INSTRUCTIONS,
                    reasoning_effort="off" if info.reasoning else None,
                    max_tokens=64,
                    session_id=turn.agent.id,
                    purpose="session-title",
                )
                reply = await gen[LLM].prepare(gen, request).complete()
                turn.usage += reply.usage
                if not reply.error:
                    _log(turn.agent.session, reply.message.text.strip().partition("\n")[0].strip('"#*'), seq, "model")
        finally:
            done.set()

    ctx.on(BEFORE_STEP, name)


async def _wait(done: Flag) -> None:
    with anyio.move_on_after(SECONDS):
        await done.wait()


def _log(session: Session, text: str, seq: int, source: str) -> None:
    printable = "".join(char if char.isprintable() else " " for char in text.lstrip()[: LENGTH * 4])
    if title := " ".join(printable.split())[:LENGTH]:
        session.append(Events.TITLE, {"title": title, "messageSeqs": [seq], "source": {"kind": source}})
