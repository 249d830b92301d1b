"""The built-in commands."""

import anyio
import pytest

from dsh_agent.seam import Options
from dsh_conversation.seam import Diff, Signal
from dsh_sessions.seam import SESSIONS
from tests.support.harness import configure
from tests.support.model_server import Fail, Say, call
from tests.support.parts import DSH


@pytest.fixture
async def edited(user, model, work):
    """Two turns, of which the second made a.txt."""
    model.will("Hello.", call("write", file_path="a.txt", content="plum\n"), "Written.")
    await user.say("First")
    await user.say("Write")
    model.reply = "Fine."
    return work / "a.txt"


@pytest.mark.parametrize(("pick", "turn_stays", "file_stays"), [(0, False, False), (1, False, True), (2, True, False)])
async def test_rewind_offers_the_conversation_the_files_or_both(user, model, edited, pick, turn_stays, file_stays):
    user.conversation.enter("/rewind")
    assert (await user.answer(0)).options == ("[changed files] Write", "First")
    await user.answer(pick)
    await user.conversation.idle()
    await user.say("Next")

    sent = model.requests[-1].texts()
    assert ("Write" in sent, edited.exists()) == (turn_stays, file_stays)
    assert ("the files were not" if file_stays else "Restored a.txt") in sent[-2]
    assert ("Write" in [item.text for item in user.conversation.transcript()]) == turn_stays
    assert (Signal("draft", "Write") in user.signals) != turn_stays


async def test_rewind_asks_before_it_overwrites_and_can_be_undone(user, edited):
    edited.write_text("mine\n")
    user.conversation.enter("/rewind 1 files")
    await user.answer(0)
    await user.conversation.idle()
    assert edited.read_text() == "mine\n"

    assert "Restored a.txt" in await user.say("/rewind 1 files force")
    assert not edited.exists()
    await user.say("/rewind undo")
    assert edited.read_text() == "mine\n"


async def test_diff_shows_the_session_or_a_turn(user, edited):
    await user.say("/diff")
    assert "+plum" in user.of(Diff)[0].text
    assert await user.say("/diff 1") == "Turn 1 changed no file."
    assert "changed files: 2" in await user.say("/diff yesterday")


async def test_retry_goes_on_after_a_failure_and_asks_again_after_an_answer(user, model):
    assert "no turn" in await user.say("/retry")
    model.will(call("todo_write", todos=[]), Fail(401), "Poor.", "Better.")
    await user.say("Go")
    await user.say("/retry")
    assert model.requests[2].messages == model.requests[1].messages
    await user.say("/retry")
    assert model.requests[3].messages == model.requests[0].messages


async def test_compact_passes_its_text_on_and_counts_in_the_cost(user, model, harness):
    await configure(harness, "compaction-basic", retainTokens=1)
    model.will(Say("Long. " * 200, tokens=(100, 0)), Say("Notes.", tokens=(1000, 0)))
    await user.say("Go")
    assert "now a summary" in await user.say("/compact keep the test names")
    assert "keep the test names" in str(model.requests[1].body)
    assert user.conversation.state.usage.input == 1100


async def test_rights_change_during_a_session(user, model, work, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")

    async def writes(path):
        model.will(call("write", file_path=str(path), content=""), "Done.")
        await user.say("Write")
        return path.exists()

    assert "Give a mode" in await user.say("/sandbox open")
    assert "not a folder" in await user.say("/add-dir nowhere")
    assert not await writes(library / "a")
    await user.say(f"/add-dir {library}")
    assert await writes(library / "a")
    await user.say("/sandbox read-only")
    assert not await writes(work / "b") and not await writes(library / "b")
    await user.say("/new")
    assert not await writes(work / "c")


async def test_jobs_are_listed_and_killed(user, model):
    assert "no background jobs" in await user.say("/jobs")
    model.reply = "Fine."
    model.will(call("bash", command="sleep 600", run_in_background=True))
    await user.say("Go")
    assert (await user.say("/jobs")).split() == ["bash-1", "running", "sleep", "600"]
    assert "Running: bash-1" in await user.say("/jobs kill bash-9")
    await user.say("/jobs kill bash-1")
    assert "killed by the user" in await user.say("/jobs")


async def test_sessions_are_named_searched_exported_and_deleted(user, model, work, harness):
    model.will("A ```quince```.", "A pear.")
    await user.say("Name a fruit")
    first = user.conversation.id
    await user.say("/rename Orchard  notes")
    await user.say("/export talk.md")
    assert "Name a fruit" in (work / "talk.md").read_text() and "quince" in (work / "talk.md").read_text()
    assert "File exists" in await user.say("/export talk.md")

    await user.say("/clear")
    await user.say("Another")
    assert model.requests[-1].texts() == ["Another"]
    found = await user.say("/sessions QUINCE")
    assert found.startswith(first) and found.endswith("Orchard notes") and "\n" not in found

    user.conversation.enter("/resume quince")
    await user.answer(0)
    await user.conversation.idle()
    assert user.conversation.id == first
    await user.say(f"/delete {first}")
    with harness.tree.lease() as gen:
        assert [info.title for info in await gen[SESSIONS].list()] == ["Another"]


async def test_where_the_client_picks_the_session_clear_forgets_and_new_is_refused(join, model):
    model.reply = "Fine."
    user = await join(session_id="s")
    await user.say("One")
    assert "client picks" in await user.say("/new")
    assert "No menu can be shown" in await user.say("/rewind")
    await user.say("/clear")
    await user.say("/init in French")
    (sent,) = model.requests[-1].texts()
    assert user.conversation.id == "s" and "AGENTS.md" in sent and sent.endswith("in French")


async def test_sandbox_does_not_claim_what_the_role_forbids(join, harness):
    async with harness.tree.edit() as edit:
        edit.add("reader", "agent-role", config={"sandbox": "read-only"})
    user = await join(Options(role="reader"))
    assert await user.say("/sandbox workspace-write") == "This session cannot be looser than read-only."


async def test_export_writes_what_the_command_line_does_less_what_was_rewound(user, model, work):
    model.reply = "A *pear*."
    await user.say("Name a fruit")
    await user.say("/rename Orchard")
    await user.say("/export one.md")
    command = [DSH, "sessions", "export", user.conversation.id, "--format", "markdown"]
    assert (work / "one.md").read_bytes() == (await anyio.run_process(command)).stdout
    assert (work / "one.md").stat().st_mode & 0o077 == 0

    await user.say("A slip")
    await user.say("/rewind 1")
    await user.say("/export two.md")
    assert (work / "two.md").read_text() == (work / "one.md").read_text()
