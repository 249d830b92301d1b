from dsh_llm.seam import Message


async def test_a_function_answers_once_the_replies_are_used_up(rig):
    await rig.script("First.", reply=lambda request: request.messages[-1].text.upper())
    replies = [await rig.reply(messages=(Message.user(text),)) for text in ("one", "two")]
    assert [reply.message.text for reply in replies] == ["First.", "TWO"]


async def test_the_function_may_be_async_and_may_call_a_tool(rig):
    async def roll(request):
        return {"toolCalls": [{"name": "roll", "arguments": {"sides": 6}}]}

    await rig.script(reply=roll)
    assert [(call.name, call.arguments) for call in (await rig.reply()).message.tool_calls] == [
        ("roll", '{"sides": 6}')
    ]
