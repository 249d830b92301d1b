"""`/rewind` and `/diff` after other rewinds, and beside work in the background."""

import shutil

import pytest

from dsh_conversation.seam import COMMANDS, Command, Diff, Signal, UserMessage
from dsh_core import plugin
from dsh_llm.seam import File, Image, Text
from tests.support.model_server import Gate, Say, call


def write(name):
    return call("write", file_path=name, content="plum\n")


def files(work):
    return sorted(path.name for path in work.iterdir())


@pytest.mark.parametrize(("first", "left"), [("conversation", ["a"]), ("files", []), ("both", [])])
async def test_a_rewind_goes_back_to_the_files_that_its_message_found(user, model, work, first, left):
    model.will(write("a"), "Done.", write("b"), "Done.")
    await user.say("Write a")
    await user.say(f"/rewind 1 {first}")
    await user.say("Write b")
    await user.say("/rewind 1 both")
    assert files(work) == left


async def test_the_model_is_told_when_only_the_conversation_could_go_back(user, model, work, home):
    model.will(write("a"), "Done.", "Fine.")
    await user.say("Write a")
    shutil.rmtree(home / "checkpoints")
    await user.say("/rewind 1 both")
    await user.say("Next")
    assert files(work) == ["a"] and "the files were not" in model.requests[-1].texts()[0]


@pytest.fixture
async def subagent(user, model):
    """One that has outlasted its turn. It writes a file once the gate is opened."""
    gate = Gate()
    child = [Say(gate, write("late")), "Written."]
    parent = [call("subagent", description="Scribble", prompt="Task", run_in_background=True), "Started.", "Good."]
    model.reply = lambda request: (child if "Task" in request.texts() else parent).pop(0)
    await user.say("Delegate")
    await gate.arrival()
    yield gate
    gate.open()


async def test_what_a_subagent_changes_in_the_background_can_be_seen_and_taken_back(user, work, subagent):
    subagent.open()
    await user.until(lambda: any(getattr(item, "text", "") == "Good." for item in user.items))
    await user.conversation.idle()
    await user.say("/diff")
    assert "+plum" in user.of(Diff)[0].text and files(work) == ["late"]
    await user.say("/rewind 1 both")
    assert files(work) == []


async def test_a_rewind_names_what_is_still_at_work_and_jobs_ends_a_subagent(user, work, subagent):
    (id,) = user.conversation.state.subagents
    assert "Scribble" in await user.say("/jobs")
    assert f"change files again: {id}" in await user.say("/rewind 1")
    await user.say(f"/jobs kill {id}")
    await user.until(lambda: not user.conversation.state.subagents)
    assert files(work) == []


async def test_a_folder_that_the_agent_moved_goes_back_unasked(join, model, work):
    (work / "old/deep").mkdir(parents=True)
    (work / "old/deep/a").write_text("plum\n")
    user = await join(resident=True)
    model.will("Hello.", call("bash", command="mv old new"), "Moved.")
    await user.say("Hello")
    await user.say("Move it")
    await user.say("/rewind 1 files")
    assert files(work) == ["old"]


PASTED = Image("image/png", "cGFzdGVk")


async def send_with_images(user, work):
    """One is pasted, and the other is named in the text."""
    (work / "shot.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    await user.conversation.submit([Text("Is it @shot.png ?"), PASTED], mentions=True).done.wait()
    (message,) = user.of(UserMessage)
    assert [type(block) for block in message.content] == [Text, File, Image, Image]
    return message


async def test_a_rewind_gives_back_the_images_that_the_text_would_not_attach_again(user, model, work):
    model.reply = "Yes."
    await send_with_images(user, work)
    await user.say("/rewind 1")
    assert Signal("draft", "Is it @shot.png ?", images=(PASTED,)) in user.signals


async def test_a_retry_shows_and_sends_the_whole_message_again(user, model, work):
    model.reply = "Yes."
    message = await send_with_images(user, work)
    await user.say("/retry")
    assert user.of(UserMessage) == [message, UserMessage("/retry"), message]
    assert user.conversation.transcript()[0] == message


async def test_a_prompt_is_the_users_own_once_the_command_that_sent_it_has_left_the_view(user, model, harness):
    async def afresh(chat, gen, task):
        await chat.switch(None)
        return task

    @plugin
    def mine(ctx):
        ctx.contribute(COMMANDS, "afresh", Command(afresh, "Do this in a new session"))

    async with harness.tree.edit() as edit:
        edit.add("mine", mine)
    model.reply = "Yes."
    await user.say("/plan One")
    await user.say("/afresh Two")
    assert [item.text for item in user.of(UserMessage)] == ["/plan One", "/afresh Two", "Two"]


@pytest.mark.parametrize("lines", [("/retry", "/retry"), ("/rewind 1 conversation", "/rewind 1", "Next")])
async def test_a_second_rewind_does_not_take_back_the_news_that_the_files_stay(user, model, lines):
    model.reply = "Fine."
    model.will("Hello.", write("a"))
    for line in ("Hello", "Write a", *lines):
        await user.say(line)
    assert sum("the files were not" in text for text in model.requests[-1].texts()) == 1
