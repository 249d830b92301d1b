"""A session is driven through its log alone: waiting prompts, questions, notices and turns that were cut off."""

import anyio
import pytest

from dsh_agent.harness import LATER, Approver, Denial, Harness, Limits, Options
from dsh_agent.seam import AGENT_STATE, TURN_ENDING, Progress, TurnSpec, hold_agent, notify, progress
from dsh_approval.seam import Question
from dsh_core import plugin
from dsh_llm.seam import Message, Usage
from dsh_sessions.memory import MemoryStore
from dsh_sessions.seam import SESSIONS, SessionError, Sessions
from dsh_tools.seam import Invocation
from tests.support.harness import configure, listen, logged, offer, runners, running, until
from tests.support.model_server import Fail, Gate, Say, call


@pytest.fixture
async def paid(harness):
    """The amounts that the tool `pay`, which needs approval, has paid."""
    amounts = []

    async def pay(amount: int):
        amounts.append(amount)
        return "paid"

    await offer(harness, pay, confirm="It spends money", parallel=True)
    return amounts


def endings(agent):
    return [end["reason"]["kind"] for end in logged(agent, "turn/end")]


async def test_a_submitted_prompt_outlives_its_process_with_its_options(model, work):
    async with Harness.open("base", model.rows()) as harness, runners(harness).open("a") as agent:
        await agent.submit("First", options=Options(sandbox="read-only"), spec=TurnSpec(instructions="Be brief."))
        await agent.submit(second := Message.user("Second"))
        await agent.submit(second)
        agent.withdraw([await agent.submit("Never mind")])
    model.will(call("write", file_path="a", content="x"), "No.", call("write", file_path="b", content="x"), "Yes.", "3")
    async with Harness.open("base", model.rows()) as harness:
        assert (await harness.run("Third", "a")).text == "3"

    assert model.requests[-1].texts() == ["First", "Second", "Third"]
    assert ["Be brief." in request.system for request in model.requests] == [True, True, False, False, False]
    assert [path.name for path in work.iterdir()] == ["b"]


async def test_steering_that_wants_other_options_waits_for_a_turn_of_its_own(harness, model):
    gate = Gate()
    model.will(Say("Hm", gate), "Steered.", "Own turn.")
    async with runners(harness).open() as agent:
        await agent.submit("Go")
        agent.wake()
        await gate.arrival()
        await agent.submit("Wider", options=Options(sandbox="danger-full-access"), steer=True)
        await agent.submit("Same", steer=True)
        gate.open()
        await until(agent, "turn/end", 2)
    assert [request.texts()[-1] for request in model.requests] == ["Go", "Same", "Wider"]


async def test_a_waiting_turn_holds_nothing_and_is_answered_after_an_eviction(harness, model, paid):
    model.will(Say(call("pay", amount=1), call("pay", amount=2), call("todo_write", todos=[])), "Done.")
    waiting = await harness.run("Pay", "a", Options(answerer=LATER))
    await runners(harness).release("a")
    one, two = await harness.questions("a")
    assert (waiting.reason, list(waiting.questions), one.approval.arguments) == ("waiting", [one, two], {"amount": 1})

    assert ((await harness.resume("a", {two.id: True})).reason, paid) == ("waiting", [2])
    await runners(harness).release("a")
    result = await harness.resume("a", {one.id: Denial("Too little")})
    assert (result.text, result.usage, paid) == ("Done.", Usage(20, 10), [2])
    assert ["Too little" in text for text in model.requests[1].results].count(True) == 1
    async with harness.agent("a") as agent:
        assert (endings(agent), len(logged(agent, "tool/call"))) == (["completed"], 3)
        assert "cancelled" not in [decided["outcome"] for decided in logged(agent, "approval/decided")]


async def test_whoever_opens_a_waiting_session_is_asked_again(harness, model):
    class Person:
        async def ask(self, questions):
            return [f"Not {questions[0].options[0]}"]

    asked = [{"id": "c", "question": "Colour?", "options": [{"label": "red"}]}]
    model.will(call("ask_user_question", questions=asked), "Blue, then.")
    await harness.run("Paint", "a", Options(answerer=LATER))
    await runners(harness).release("a")
    async with runners(harness).open("a", Options(answerer=Person())) as agent:
        assert ((await agent.drive()).text, agent.session.warnings) == ("Blue, then.", [])
    assert "Not red" in model.requests[1].results[0]


async def test_a_wrong_answer_is_refused_and_the_question_stays(harness, model, paid):
    model.will(call("pay", amount=1))
    (question,) = (await harness.run("Pay", "a", Options(answerer=LATER))).questions
    with pytest.raises(TypeError, match="'once'"):
        await harness.resume("a", {question.id: "yes"})
    with pytest.raises(SessionError, match="no open question"):
        await harness.resume("a", {"other": True})
    assert (await harness.questions("a"), paid) == ([question], [])


async def test_an_answer_in_the_log_ends_the_wait_for_the_person_at_hand(harness, model, paid):
    model.will(call("pay", amount=1), "Done.")
    options = Options(answerer=Approver(lambda request: anyio.sleep_forever()))
    async with runners(harness).open(options=options) as agent, running(agent, "Pay") as turn:
        await until(agent, "question/asked")
        await agent.answer(*agent.state.questions, "once")
    assert (turn.result.text, paid) == ("Done.", [1])


async def test_a_tool_that_acts_before_it_asks_is_never_set_aside(harness, model):
    runs = []

    async def deploy(invocation: Invocation):
        runs.append(1)
        return await invocation.caller.answerer.ask([Question("q", "Where?")])

    await offer(harness, deploy)
    model.will(call("deploy"), "Done.")
    async with runners(harness).open(options=Options(answerer=LATER)) as agent, running(agent, "Go") as turn:
        await until(agent, "question/asked")
        await agent.answer(*agent.state.questions, ["here"])
    assert (turn.result.text, runs, model.requests[1].results) == ("Done.", [1], ['["here"]'])


async def test_a_subagents_approval_sets_its_parent_aside_too(harness, model, paid):
    model.will(call("subagent", description="pay", prompt="Pay"), call("pay", amount=5), "Paid it.", "Done.")
    (question,) = (await harness.run("Go", "a", Options(answerer=LATER))).questions
    await runners(harness).release("a")
    result = await harness.resume("a", {question.id: True})
    assert (result.text, result.usage, paid) == ("Done.", Usage(40, 20), [5])
    assert model.requests[-1].results == ["Paid it."]


@pytest.mark.parametrize("how", ["cancel", "cancel when set aside", "another prompt"])
async def test_a_call_that_was_stopped_at_its_approval_did_not_run(harness, model, paid, how):
    model.will(call("pay", amount=1), "Fine.")
    person = Approver(lambda request: anyio.sleep_forever()) if how == "cancel" else LATER
    async with runners(harness).open(options=Options(answerer=person)) as agent:
        async with running(agent, "Pay"):
            await until(agent, "question/asked")
            if how == "cancel":
                agent.cancel()
        if how == "cancel when set aside":
            agent.cancel()
            await until(agent, "turn/end")
        await agent.run("Forget it")
        assert (endings(agent), agent.state.questions) == (["aborted", "completed"], {})
        assert logged(agent, "tool/result")[0]["error"]["code"] == "TOOL_NOT_STARTED"
    assert "partly" not in model.requests[1].results[0] and not paid


async def test_a_turn_cut_off_at_any_event_is_finished_from_its_log_and_repeats_no_call(harness, model, paid):
    marks = []

    async def mark(amount: int):
        marks.append(amount)

    def reply(request):
        first = Say("Hm.", call("mark", amount=1), call("pay", amount=2), call("mark", amount=3))
        return {0: first, 3: call("mark", amount=4)}.get(len(request.results), "Done.")

    await offer(harness, mark)
    model.reply, yes = reply, Approver(lambda request: True)
    async with runners(harness).open("whole", Options(answerer=yes)) as whole:
        await whole.submit("Go", options=Options(model="mock/m1", answerer=yes))
        await whole.drive()
        info, events = whole.session.info, list(whole.session.events)
    with harness.tree.lease() as gen:
        store = gen[SESSIONS]

    for cut in range(1, len(events)):
        marks.clear(), paid.clear(), model.requests.clear()
        before = events[:cut]
        await runners(harness).release("whole")
        await store.delete("whole")
        await store.add(info, before)
        async with runners(harness).attach("whole", answerer=yes) as agent:
            result = await agent.drive()
            assert (result.text, endings(agent)) == ("Done.", ["completed"]), cut
            said = [message.text for _, message in agent.session.history if message.role != "tool" and message.text]
            answered = [data["message"]["toolCallId"] for data in logged(agent, "tool/result")]
            assert (said, len(answered), len(set(answered))) == (["Go", "Hm.", "Done."], 4, 4), cut
        began = [int(event.data["arguments"][-2]) for event in before if event.type == "tool/call"]
        if {event.type for event in before} & {"question/asked", "tool/resumed"} == {"question/asked"}:
            began.remove(2)  # it was still waiting for its approval
        assert sorted(began + marks + paid) == [1, 2, 3, 4], cut
        assert {request.body["model"] for request in model.requests} <= {"m1"}


async def test_a_paused_turn_goes_on_elsewhere_within_the_limits_that_it_has_used(harness, model):
    model.reply = lambda request: call("todo_write", todos=[])
    async with runners(harness).open("a") as agent:
        await agent.submit("Go", spec=TurnSpec(limits=Limits(steps=3)))
        result = await agent.drive(lambda event: getattr(event, "type", "") == "tool/call" and agent.pause())
        assert (result.reason, len(model.requests), endings(agent)) == ("paused", 1, [])
    await runners(harness).release("a")
    result = await harness.resume("a")
    assert (result.error.code, len(model.requests), result.usage) == ("STEP_LIMIT", 3, Usage(30, 15))


async def test_opening_closes_a_turn_that_was_cut_off_and_says_so_to_plugins(harness, model, work):
    heard = []
    await listen(harness, TURN_ENDING, lambda gen, caller, ending: heard.append(ending))
    with harness.tree.lease() as gen:
        session = await gen[SESSIONS].open("a", work)
    session.append("turn/start", {"turn": 1})
    session.close()
    async with harness.agent("a") as agent:
        assert (endings(agent), heard) == (["interrupted"], ["interrupted"])


async def test_a_notice_reaches_the_next_step_and_only_a_waking_one_makes_work(harness, model):
    model.will("One.", "Noted.")
    async with runners(harness).open() as agent:
        await agent.run("Go", lambda event: getattr(event, "text", "") == "One." and notify(agent.session, "Quiet"))
        assert (len(model.requests), agent.state.due, await agent.drive()) == (1, False, None)
        notify(agent.session, "The job ended", wake=True)
        assert (agent.state.due, (await agent.drive()).text, agent.state.due) == (True, "Noted.", False)
    assert model.requests[1].texts() == ["Go", "Quiet", "The job ended"]


async def test_progress_is_seen_and_not_logged(harness, model):
    async def build(invocation: Invocation):
        progress(invocation, "halfway")

    await offer(harness, build)
    model.will(made := call("build"), "Done.")
    async with harness.stream("Go") as turn:
        assert [event async for event in turn if isinstance(event, Progress)] == [Progress(made.id, "halfway")]
    assert "halfway" not in str(turn.agent.session.events)


async def test_a_held_agent_outlasts_an_error_but_not_a_release(harness, model):
    closed = []

    async def start_job(invocation: Invocation):
        invocation.caller.resources.enter_context(hold_agent(invocation.caller))
        invocation.caller.resources.callback(closed.append, 1)

    await offer(harness, start_job)
    model.will(call("start_job"), Fail(401))
    assert ((await harness.run("Go", "a")).reason, closed) == ("error", [])
    await runners(harness).release("a")
    assert closed == [1]


async def test_an_idle_agent_lets_another_process_in_and_then_sees_its_work(harness, model):
    await configure(harness, "agent-pool", idleLockMs=0)
    await anyio.wait_all_tasks_blocked()
    model.will("One.", "Two.", "Three.")
    await harness.run("First", "a")
    async with Harness.open("base", model.rows()) as other:
        with other.tree.lease() as gen, anyio.fail_after(60):
            while await Sessions(gen[SESSIONS]).in_use("a"):
                await anyio.sleep(0.01)
        async with other.agent("a") as agent:
            await agent.run("Second")
            with pytest.raises(SessionError, match="is open in"):
                await harness.run("Too soon", "a")
    await harness.run("Third", "a")
    assert model.requests[-1].texts() == ["First", "Second", "Third"]


async def test_a_fork_does_not_run_the_prompts_that_waited_in_its_original(harness, model):
    model.will("Mine.")
    async with runners(harness).open("a") as agent:
        await agent.submit("For the original")
        with harness.tree.lease() as gen:
            await gen[SESSIONS].fork("a", "b")
    await harness.run("For the copy", "b")
    assert [request.texts() for request in model.requests] == [["For the copy"]]


async def test_steering_that_comes_as_the_turn_closes_gets_a_turn(harness, model):
    model.will("One.", "Two.")
    async with runners(harness).open() as agent:
        await listen(harness, TURN_ENDING, lambda *_: None if model.requests[1:] else agent.steer("Late"))
        await agent.submit("Go")
        assert (await agent.drive()).text == "Two."
    assert model.requests[1].texts() == ["Go", "Late"]


async def test_a_failed_turn_is_retried_with_no_new_prompt(harness, model):
    model.will(Fail(400), "Now it works.")
    async with runners(harness).open() as agent:
        await agent.run("Go")
        assert (await agent.run(None)).text == "Now it works."
    assert model.requests[1].texts() == ["Go"]


async def test_an_asked_compaction_takes_the_users_words_and_counts_in_the_sessions_cost(harness, model):
    model.will("One.", "Notes.")
    async with runners(harness).open() as agent:
        await agent.run("Go")
        assert await agent.compact("keep the test names")
        assert AGENT_STATE.over(agent.session.events).usage == Usage(20, 10)
    assert "keep the test names" in model.requests[1].system


async def test_a_store_that_writes_behind_is_flushed_before_anything_acts(model, work):
    stored, seen = [], []

    class Behind(MemoryStore):
        async def attach(self, *args, **options):
            async def flush():
                await anyio.sleep(0)
                stored[:] = [event.type for event in session.events]

            session = await super().attach(*args, **options)
            session.flush = flush
            return session

    def look():
        seen.append(stored[-1])

    store = plugin(lambda ctx: ctx.provide(SESSIONS, Behind()), provides=[SESSIONS])
    model.will(lambda request: look() or call("look"), lambda request: look() or "Done.")
    async with Harness.open("bare", model.rows(), [{"id": "session-persistence-memory", "name": store}]) as harness:
        await harness.run("Go", "a", tools=[look])
        look()
        async with runners(harness).open("a") as agent:
            await agent.submit("Later")
            look()
    assert seen == ["request/context", "tool/call", "step/start", "turn/end", "agent/queued"]
