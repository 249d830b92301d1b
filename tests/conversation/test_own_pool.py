"""A pool of someone else's, which logs its own turns and knows nothing of notices or of a turn's hooks."""

from contextlib import AsyncExitStack, asynccontextmanager

from dsh_agent.seam import AGENTS, LOOP, Turn, TurnResult
from dsh_conversation.seam import Diff
from dsh_core import plugin
from dsh_sessions.seam import SESSIONS
from dsh_tools.seam import Caller
from tests.support.model_server import call


class OwnAgent:
    busy = False

    def __init__(self, ctx, session, options):
        self.id, self.session, self.options, self.subscribe = session.info.id, session, options, session.subscribe
        self._ctx, self._steered, self._turns = ctx, [], 0

    def steer(self, message):
        self._steered.append(message)

    async def run(self, prompt, listener=None):
        self._turns += 1
        turn = Turn(self, self._turns, lambda: caller, lambda chunk: None)
        caller = Caller(self.session, self.options.cwd, None, None, None, None, turn.cancel, {}, AsyncExitStack())
        caller.state["turn"] = turn
        self.session.append("turn/start", {"turn": turn.number})
        for message in (*self._steered, prompt):
            self.session.append("user/message", message.to_json())
        self._steered.clear()
        with self._ctx.lease() as gen:
            while not (ending := await gen[LOOP].step(turn)):
                pass
        self.session.append("turn/end", {"turn": turn.number, "reason": {"kind": ending}})
        return TurnResult(turn.text, ending, turn.usage)


class OwnPool:
    def __init__(self, ctx):
        self._ctx = ctx

    @asynccontextmanager
    async def open(self, id=None, options=None, *, create=True):
        with self._ctx.lease() as gen:
            session = await gen[SESSIONS].open("s", options.cwd)
        try:
            yield OwnAgent(self._ctx, session, options)
        finally:
            session.close()

    async def release(self, id):
        pass


async def test_its_last_turn_can_be_undone_and_its_model_is_told(harness, join, model, work):
    async with harness.tree.edit() as edit:
        edit.update("agent-pool", disabled=True)
        edit.add("own", plugin(provides=[AGENTS], uses=[SESSIONS, LOOP])(lambda ctx: ctx.provide(AGENTS, OwnPool(ctx))))
    model.will(*(reply for name in "ab" for reply in (call("write", file_path=name, content=name), "Done.")), "Fine.")
    user = await join(resident=True)
    await user.say("Write a")
    await user.say("Write b")
    await user.say("/diff last")
    assert "+b" in user.of(Diff)[0].text

    await user.say("/rewind 1 both")
    await user.say("Next")
    assert not (work / "b").exists() and "Restored b" in "".join(model.requests[-1].texts())
