"""A turn that one release left waiting for a person is carried on by every later one. The sample is never edited."""

from pathlib import Path

from dsh_agent.harness import Harness, make_tool
from dsh_agent.seam import AGENT_STATE
from dsh_sessions.seam import SESSIONS

SAMPLE = Path(__file__).with_name("waiting-v1") / "events.jsonl"


async def test_a_waiting_turn_goes_on_with_its_options_its_output_and_its_queue(home):
    refunded, requests = [], []

    async def refund(amount: int):
        refunded.append(amount)

    def reply(request):
        requests.append(request)
        return {"toolCalls": [{"name": "final_result", "arguments": {"value": 5}}]} if request.tools else "Done."

    (folder := home / "sessions/--sample-app--/sample").mkdir(parents=True)
    (folder / "events.jsonl").write_bytes(SAMPLE.read_bytes())
    rows = [
        {"id": "script", "name": "llm-scripted", "config": {"reply": reply}},
        {"id": "session-persistence-memory", "name": "session-persistence-jsonl"},
    ]
    async with Harness.open("bare", rows) as harness:
        (question,) = await harness.questions("sample")
        await harness.resume("sample", {question.id: True}, tools=[make_tool(refund, confirm="It moves money")])
        with harness.tree.lease() as gen:
            events = await gen[SESSIONS].read("sample")

    assert (refunded, [event.data.get("output") for event in events if event.type == "turn/end"]) == ([5], [5, None])
    assert [(request.model, request.system) for request in requests] == [("chosen", "Be kind."), ("other", "")]
    said = "".join(message.text for message in requests[-1].messages)
    assert ("A notice." in said, "Queued." in said, "Withdrawn." in said) == (True, True, False)
    assert AGENT_STATE.over(events).options == {"model": "scripted/chosen", "sandbox": "read-only"}
