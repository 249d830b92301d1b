import json
import random
import re
from dataclasses import replace

import pytest

from dsh_llm.projection import project
from dsh_llm.seam import (
    File,
    Image,
    Message,
    ModelInfo,
    Reasoning,
    Request,
    Text,
    ToolAddition,
    ToolCall,
    ToolRemoval,
    ToolSpec,
)

ASK = Message.user("Go.")
SIGNED = {"signature": "c2ln+/8="}


def said(*blocks, by="a", **fields):
    return Message("assistant", blocks, provider=by, model="m", **fields)


def result(id, text="ok"):
    return Message("tool", (Text(text),), tool_call_id=id)


def sent(*messages, to="a", **facts):
    return project(Request(to, "m", messages), ModelInfo(to, "m", **facts)).messages


def test_another_provider_gets_distinct_stable_legal_ids_and_no_signatures():
    calls = ToolCall("fs.read:0", "fs.read", "{}", SIGNED), ToolCall("fs:read.0", "read", "{}")
    turn = said(Reasoning("hm", SIGNED), Text("", SIGNED), Text("On it.", SIGNED), *calls, replay={"id": "r"})
    history = (ASK, turn, result("fs:read.0", "second"), result("fs.read:0", "first"))

    _, answer, first, second = foreign = sent(*history, to="b")
    ids = [call.id for call in answer.tool_calls]
    assert answer.content == (Text("On it."), ToolCall(ids[0], "fs_read", "{}"), ToolCall(ids[1], "read", "{}"))
    assert answer.replay is None
    assert len(set(ids)) == 2 and all(re.fullmatch("[a-z0-9]{9}", id) for id in ids)
    assert [(m.tool_call_id, m.text) for m in (first, second)] == [(ids[0], "first"), (ids[1], "second")]
    assert sent(*history, said(Text("Done.")), ASK, to="b")[:4] == foreign
    at_home = sent(*history, call_id=".+")[1]
    assert at_home == replace(turn, content=(*turn.content[:3], replace(calls[0], name="fs_read"), calls[1]))


def test_an_unanswered_call_gets_an_error_before_the_next_message():
    turn = said(ToolCall("a", "f", "{}"), ToolCall("b", "f", '{"cut": '))
    _, answer, a, b, last = sent(ASK, turn, Message.user("go on"), result("a"), result("stray"))
    assert (a.text, b.tool_call_id, b.is_error, last.text) == ("ok", "b", True, "go on")
    assert "interrupted" in b.text
    assert answer.tool_calls[1].arguments == "{}"


def test_a_reused_id_is_matched_within_its_own_turn():
    call = ToolCall("call_0", "f", "{}")
    _, _, lost, answer, one, two = sent(ASK, said(call), said(call, call), result("call_0", "1"), result("call_0", "2"))
    assert (lost.is_error, one.text, two.text) == (True, "1", "2")
    assert len({"call_0", *(call.id for call in answer.tool_calls)}) == 3


def test_a_step_reuses_what_the_last_one_made_of_the_history():
    history = (Message.user("Go."), said(ToolCall("a|b", "f", "{}")), result("a|b"), Message.user("More."))
    rewritten = sent(*history)[1]
    assert rewritten != history[1]
    assert sent(*history, said(Text("Done.")), Message.user("Thanks."))[1] is rewritten


def test_a_late_result_that_is_rewound_away_is_not_remembered():
    history = (Message.user("Go."), said(ToolCall("a", "f", "{}")), Message.user("Well?"), result("a"))
    assert [sent(*history[:end])[2].is_error for end in (3, 4, 3)] == [True, False, True]


def test_of_an_aborted_turn_only_the_text_is_sent():
    half = said(Reasoning("unsigned"), Text("I will", SIGNED), ToolCall("a", "f", '{"x'), is_error=True)
    assert sent(ASK, half, result("a"), said(Reasoning("only", SIGNED)), ASK) == (ASK, said(Text("I will")), ASK)


def test_files_images_and_blanks():
    image = Image("image/png", "AAAA")
    message = Message("user", (Text(" \n"), File("/w/report.pdf", 2048), image))
    handle, placeholder = sent(message, Message.user(""))[-1].content
    assert "/w/report.pdf (2048 bytes)" in handle.text
    assert "cannot see images" in placeholder.text
    assert sent(message, vision=True)[0].content == (handle, image)
    assert sent(ASK, said(ToolCall("a", "f", "{}")), result("a", ""))[2].text == "(no output)"


def test_a_lone_surrogate_is_replaced_wherever_it_is():
    bad = "men\udcfc.txt"
    messages = (Message.user(bad), said(Reasoning(bad), ToolCall(bad, "f", f'{{"p":"{bad}"}}')), result(bad, bad))
    tool = ToolSpec("f", bad, {"enum": [bad]})
    request = project(Request("a", "m", messages, bad, (tool,)), ModelInfo("a", "m", call_id=".+"))
    everything = [request.system, *(m.to_json() for m in request.messages), request.tools[0].description]
    text = json.dumps([*everything, request.tools[0].parameters], ensure_ascii=False).encode().decode()
    assert text.count("men\ufffd.txt") == 7


A, B, C = (ToolSpec(name, f"Does {name}.", {}) for name in "abc")
ADD, REMOVE = ToolAddition("c", "Does c.", {}), ToolRemoval("a")


@pytest.mark.parametrize(
    ("mode", "now", "earlier", "tools", "changes"),
    [
        ("full-list", (B, C), (A, B), (B, C), []),
        ("additions", (B, C), (A, B), (B,), [ADD]),
        ("in-history", (B, C), (A, B), (A, B), [ADD, REMOVE]),
        ("in-history", (B, C), (), (B,), [ADD]),
        ("in-history", (A,), (A, B), (A,), []),
    ],
)
def test_tool_changes_reach_the_model_as_it_allows(mode, now, earlier, tools, changes):
    request = Request("a", "m", (ASK, Message("developer", (ADD, REMOVE))), tools=now, tool_history=earlier)
    projected = project(request, ModelInfo("a", "m", tool_changes=mode))
    assert projected.tools == tools
    assert [message.content for message in projected.messages[1:]] == [tuple(changes)] * bool(changes)


@pytest.mark.parametrize(
    ("asked", "given"), [(None, None), ("off", "off"), ("minimal", "low"), ("medium", "high"), ("max", "high")]
)
def test_an_effort_that_the_model_lacks_becomes_the_nearest(asked, given):
    request = Request("a", "m", (ASK,), reasoning_effort=asked)
    assert project(request, ModelInfo("a", "m", efforts=("off", "low", "high"))).reasoning_effort == given


@pytest.mark.parametrize("seed", range(40))
def test_any_history_becomes_well_formed_and_is_then_left_alone(seed):
    pick = random.Random(seed)
    ids = ["", "call_0", "a|b", "x" * 90, "abcdefghi", "é"]

    def message():
        calls = [ToolCall(pick.choice(ids), "f", pick.choice(["{}", "{", "[]", ""])) for _ in range(pick.randrange(3))]
        blocks = pick.sample([Reasoning("r", SIGNED), Text("t"), Text(""), *calls], pick.randrange(4))
        answer = said(*blocks, by=pick.choice("ab"), is_error=pick.random() < 0.2)
        return pick.choice([ASK, answer, answer, result(pick.choice(ids), pick.choice(["", "ok"]))])

    history = []
    for _ in range(60):  # it grows, is edited and changes provider, and each step must equal a fresh projection
        history += (message() for _ in range(pick.randrange(3)))
        if history and pick.random() < 0.1:
            del history[pick.randrange(len(history))]
        target = {"to": pick.choice("aaaaab"), "call_id": "[A-Za-z0-9]{9}"}
        assert sent(*history, **target) == sent(*map(replace, history), **target)
    projected = sent(*history, call_id="[A-Za-z0-9]{9}")
    awaited, seen = [], set()
    for each in projected:
        assert each.content
        if each.role == "tool":
            assert each.tool_call_id == awaited.pop(0)
            continue
        assert not awaited
        assert each.provider == "a" or not any(isinstance(block, Reasoning) for block in each.content)
        for call in each.tool_calls:
            assert re.fullmatch("[A-Za-z0-9]{9}", call.id) and call.id not in seen
            assert call == replace(call, arguments="{}")
            awaited.append(call.id)
            seen.add(call.id)
    assert not awaited
    assert sent(*projected, call_id="[A-Za-z0-9]{9}") == projected
