"""What a conversation held back in a log is taken up by every later release. This sample is never edited."""

import json

from dsh_conversation.seam import GO_ON
from tests.conversation.conftest import harness, join, model, work  # noqa: F401

SAMPLE = """\
["conversation/held", {"message": {"id": "a", "role": "user", "content": [{"type": "text", "text": "/clear"}], \
"source": {"kind": "user"}}, "command": true, "spec": {}}]
["conversation/held", {"message": {"id": "b", "role": "user", "content": [{"type": "text", "text": "/init"}], \
"source": {"kind": "user"}}, "command": true, "spec": {}}]
["conversation/held", {"message": {"id": "c", "role": "user", "content": [{"type": "text", "text": "/help me"}], \
"source": {"kind": "user"}}, "command": false, "spec": {"instructions": "Be brief."}}]
["agent/withdrawn", {"ids": ["a"]}]
"""


async def test_held_commands_and_prompts_of_log_version_1(harness, join, model):  # noqa: F811
    async with harness.agent("s") as agent:
        for line in SAMPLE.splitlines():
            agent.session.append(*json.loads(line))
    model.will("One.", "Two.")
    conversation = (await join(session_id="s")).conversation
    await conversation.submit(GO_ON).done.wait()

    first, second = model.requests
    assert "AGENTS.md" in first.texts()[-1] and second.texts()[-1] == "/help me" and "Be brief." in second.system
    assert not conversation.unfinished
