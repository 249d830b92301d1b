"""What every session store must do, as tests for pytest.

Subclass `StoreConformance` as `TestMyStore`, and give it a `store` fixture that makes an empty store.
The tests of `attach`, `evict` and `delete` are skipped for a store that lacks them.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import aclosing, closing
from pathlib import Path
from typing import cast

import anyio
import pytest

from dsh_llm.seam import Block, Message, Reasoning, Text, ToolCall

from .seam import Events, FullSession, FullStore, LogEvent, Session, SessionError, SessionInfo, Sessions, Store, flush

__all__ = ["StoreConformance"]


def log_turn(session: Session, prompt: str, answer: str = "Done.", calls: Sequence[str] = ()) -> None:
    """Append a whole turn as the agent does: a step with a tool call for each id in *calls*, then the answer."""
    turn = _begin(session, prompt)
    if calls:
        _ask(session, turn, calls)
        for id in calls:
            _start(session, turn, id)
            _finish(session, turn, id)
        session.append(Events.STEP_END, {"turn": turn, "step": 1})
        session.append(Events.STEP_START, {"turn": turn, "step": 2})
    where = {"turn": turn, "step": 2 if calls else 1}
    session.append(Events.ASSISTANT_MESSAGE, {**where, "message": Message("assistant", (Text(answer),)).to_json()})
    session.append(Events.STEP_END, where)
    session.append(Events.TURN_END, {"turn": turn, "reason": {"kind": "completed"}})


def _begin(session: Session, prompt: str) -> int:
    turn: int = last.data["turn"] + 1 if (last := session.last(Events.TURN_START)) else 1
    session.append(Events.TURN_START, {"turn": turn})
    session.append(Events.USER_MESSAGE, Message.user(prompt).to_json())
    session.append(Events.STEP_START, {"turn": turn, "step": 1})
    return turn


def _ask(session: Session, turn: int, ids: Sequence[str]) -> None:
    calls = [ToolCall(id, "read", "{}") for id in ids]
    blocks: tuple[Block, ...] = (Reasoning("Look first.", {"signature": "c2ln+/8="}), *calls)
    session.append(
        Events.ASSISTANT_MESSAGE, {"turn": turn, "step": 1, "message": Message("assistant", blocks).to_json()}
    )


def _start(session: Session, turn: int, id: str) -> None:
    session.append(Events.TOOL_CALL, {"turn": turn, "step": 1, "callId": id, "name": "read", "arguments": "{}"})


def _finish(session: Session, turn: int, id: str) -> None:
    result = Message("tool", (Text(f"result of {id}"),), tool_call_id=id)
    session.append(Events.TOOL_RESULT, {"turn": turn, "step": 1, "message": result.to_json()})


def _texts(session: Session) -> list[str]:
    return [message.text for _, message in session.history]


def _needs(store: Store, method: str) -> Sessions:
    if not hasattr(store, method):
        pytest.skip(f"this store has no {method}")
    return Sessions(store)


@pytest.mark.anyio
class StoreConformance:
    """The tests that a store must pass. Subclass it, and give it a fixture named `store`."""

    @pytest.fixture
    def anyio_backend(self) -> str:
        return "asyncio"

    async def test_a_resumed_session_is_the_one_that_was_closed(self, store: Store, tmp_path: Path) -> None:
        with closing(await store.open("s", tmp_path, parent="p")) as first:
            log_turn(first, "up\u2028down\x85left\r\n\x00 日本語 🙂", calls=["a", "b"])
            first.append("plugin/own", {"n": [1, 2.5, None]})
        with closing(await store.open("s", tmp_path, create=False)) as second:
            assert list(second.events) == list(first.events) == list(await store.read("s"))
            assert list(second.history) == list(first.history)
            assert _texts(second)[0] == "up\u2028down\x85left\r\n\x00 日本語 🙂"
            assert second.history[1][1].content[0] == Reasoning("Look first.", {"signature": "c2ln+/8="})
            assert (second.info.id, second.info.parent, list(second.warnings)) == ("s", "p", [])
            assert (second.last("plugin/own"), second.last("never")) == (first.events[-1], None)
            assert second.append("plugin/own", {}).seq == len(first.events)

    async def test_text_that_will_not_encode_is_mended(self, store: Store, tmp_path: Path) -> None:
        with closing(await store.open("s", tmp_path)) as session:
            log_turn(session, "men\udcfc.txt")
            assert _texts(session)[0] == "men\ufffd.txt"
        assert list(await store.read("s")) == list(session.events)

    async def test_any_id_names_a_session_of_its_own(self, store: Store, tmp_path: Path) -> None:
        ids = [".", "..", "../x", "/etc/x", "a/b", "a~002Fb", "*", "a b\n", "\x00", "会话", "x" * 900, "x" * 901]
        for id in ids:
            with closing(await store.open(id, tmp_path)) as session:
                assert not session.events
                log_turn(session, "hi")
        assert sorted(info.id for info in await store.list()) == sorted(ids)

    async def test_a_missing_session_is_not_made_by_asking_for_it(self, store: Store, tmp_path: Path) -> None:
        for attempt in (store.open("no", tmp_path, create=False), store.read("no"), store.fork("no", "copy")):
            with pytest.raises(SessionError, match="no"):
                await attempt
        assert (await store.find("no"), list(await store.list())) == (None, [])

    async def test_there_is_one_writer_and_any_number_of_readers(self, store: Store, tmp_path: Path) -> None:
        with closing(await store.open("s", tmp_path)) as session:
            _begin(session, "hi")
            with pytest.raises(SessionError):
                await store.open("s", tmp_path)
            assert list(await store.read("s")) == list(session.events)
        session.close()
        with pytest.raises(SessionError):
            session.append("plugin/own", {})
        (await store.open("s", tmp_path)).close()

    async def test_a_session_stays_in_its_folder_while_that_exists(self, store: Store, tmp_path: Path) -> None:
        (old := tmp_path / "old").mkdir()
        with closing(await store.open("s", old)) as session:
            log_turn(session, "hi")
        with pytest.raises(SessionError, match="old"):
            await store.open("s", tmp_path)
        with closing(await store.open("s", old.rename(tmp_path / "new"))) as session:
            assert _texts(session) == ["hi", "Done."]

    async def test_calls_that_were_cut_off_get_error_results(self, store: Store, tmp_path: Path) -> None:
        with closing(await store.open("s", tmp_path)) as session:
            _ask(session, _begin(session, "hi"), ["a", "b", "c"])
            _start(session, 1, "a")
            _finish(session, 1, "a")
            _start(session, 1, "b")
        with closing(await store.open("s", tmp_path)) as session:
            results = [(message.tool_call_id, message.is_error) for _, message in session.history[2:]]
            assert results == [("a", False), ("b", True), ("c", True)]
            b, c, step_end, turn_end = session.events[-4:]
            assert (b.data["error"]["code"], c.data["error"]["code"]) == ("TOOL_OUTCOME_UNKNOWN", "TOOL_NOT_STARTED")
            assert (step_end.type, turn_end.data["reason"]) == (Events.STEP_END, {"kind": "interrupted"})
        with closing(await store.open("s", tmp_path)) as again:
            assert list(again.events) == list(session.events)

    async def test_a_draft_is_kept_only_if_its_answer_never_came(self, store: Store, tmp_path: Path) -> None:
        with closing(await store.open("s", tmp_path)) as session:
            session.draft("text", "obsolete")
            _begin(session, "hi")
            for kind, text in ("reasoning", "Hm."), ("text", "Half "), ("text", "way"):
                session.draft(kind, text)
        with closing(await store.open("s", tmp_path)) as session:
            assert session.history[-1][1].content == (Reasoning("Hm."), Text("Half way"))
            assert "obsolete" not in str(session.events)

    async def test_a_rewind_undoes_turns_and_compactions_and_can_be_undone(self, store: Store, tmp_path: Path) -> None:
        with closing(await store.open("s", tmp_path)) as session:
            log_turn(session, "one", "1")
            log_turn(session, "two", "2")
            older = session.history[0][0], session.history[2][0]
            session.append(Events.USER_MESSAGE, Message.user("summary", "compact-checkpoint").to_json(), older)
            log_turn(session, "three", "3")
            session.rewind(1)
            log_turn(session, "four", "4")
            with pytest.raises(SessionError, match="9"):
                session.rewind(9)
        with closing(await store.open("s", tmp_path)) as session:
            assert _texts(session) == ["one", "1", "four", "4"]
            session.rewind(3)
            assert _texts(session) == ["summary", "2", "three", "3"]
            session.rewind(0)
            assert _texts(session) == []

    async def test_a_fork_goes_its_own_way(self, store: Store, tmp_path: Path) -> None:
        with closing(await store.open("s", tmp_path)) as session:
            log_turn(session, "one", "1")
            log_turn(session, "two", "2")
            await store.fork("s", "copy", turn=1)
        with closing(await store.open("copy", tmp_path, create=False)) as copy:
            log_turn(copy, "other", "x")
            assert _texts(copy) == ["one", "1", "other", "x"]
        for attempt in (store.fork("copy", "s"), store.fork("s", "late", turn=3)):
            with pytest.raises(SessionError):
                await attempt
        assert list(await store.read("s")) == list(session.events)

    async def test_a_session_can_be_added_whole(self, store: Store, tmp_path: Path) -> None:
        events = [LogEvent(Events.USER_MESSAGE, 7, 1000, Message.user("from afar").to_json())]
        await store.add(SessionInfo("s", tmp_path, 1000, 1000), events)
        with closing(await store.open("s", tmp_path, create=False)) as session:
            assert (_texts(session), session.info.created) == (["from afar"], 1000)
            assert session.append("plugin/own", {}).seq == 8

    async def test_a_listing_has_the_latest_title_or_else_the_first_prompt(self, store: Store, tmp_path: Path) -> None:
        with (
            closing(await store.open("a", tmp_path / "x/y")) as a,
            closing(await store.open("b", tmp_path / "x-y")) as b,
        ):
            log_turn(a, "Fix the\nbuild")
            log_turn(b, "hi")
            b.append(Events.TITLE, {"title": "Greetings"})
            assert {info.id: info.title for info in await store.list()} == {"a": "Fix the build", "b": "Greetings"}
            assert list(await store.list(tmp_path / "x-y")) == [await store.find("b")]

    async def test_listeners_hear_each_event_in_order_until_they_stop(self, store: Store, tmp_path: Path) -> None:
        heard: list[str] = []
        with closing(await store.open("s", tmp_path)) as session:

            def reply(event: LogEvent) -> None:
                if event.type == "ping":
                    session.append("pong", {})

            session.subscribe(reply)
            stop = session.subscribe(lambda event: heard.append(event.type))
            session.append("ping", {})
            stop()
            session.append("ping", {})
        assert heard == ["ping", "pong"]

    async def test_what_was_flushed_can_be_read_while_the_log_is_open(self, store: Store, tmp_path: Path) -> None:
        with closing(await store.open("s", tmp_path)) as session:
            log_turn(session, "hi")
            await flush(session)
            assert list(await store.read("s")) == list(session.events)
            assert await Sessions(store).in_use("s")
        assert not await Sessions(store).in_use("s")

    async def test_attaching_leaves_a_cut_off_turn_open_until_it_is_recovered(
        self, store: Store, tmp_path: Path
    ) -> None:
        sessions = _needs(store, "attach")
        with closing(await store.open("s", tmp_path)) as first:
            _begin(first, "hi")
            first.draft("text", "Half")
            await flush(first)
        with closing(await sessions.attach("s", tmp_path, create=False)) as second:
            assert list(second.events) == list(first.events)
            cast(FullSession, second).recover()
            assert _texts(second) == ["hi", "Half"]
            assert second.events[-1].data["reason"] == {"kind": "interrupted"}

    async def test_a_holder_that_was_evicted_logs_nothing_more(self, store: Store, tmp_path: Path) -> None:
        sessions = _needs(store, "evict")
        with (
            closing(await store.open("s", tmp_path)) as old,
            closing(await store.open("child", tmp_path, parent="s")) as child,
        ):
            _begin(old, "hi")
            await flush(old)
            await cast(FullStore, store).evict("s")
            with closing(await sessions.attach("s", tmp_path)) as new:
                assert list(new.events) == list(old.events)
                for stale in (old, child):
                    with pytest.raises(SessionError):
                        stale.append("plugin/stale", {})
                        await flush(stale)
                old.close()
                new.append("plugin/own", {})
                await flush(new)
                assert await sessions.in_use("s")
                assert list(await store.read("s")) == list(new.events)

    async def test_a_follower_gets_each_event_once_and_ends_with_the_writer(self, store: Store, tmp_path: Path) -> None:
        heard: list[LogEvent] = []
        with closing(await store.open("s", tmp_path)) as session, anyio.fail_after(60):
            log_turn(session, "one")
            await flush(session)
            old = len(session.events)
            async with aclosing(Sessions(store).follow("s", after=1)) as news:
                async for item in news:
                    heard += [item] if isinstance(item, LogEvent) else []
                    if isinstance(item, LogEvent) and item.seq == old - 1:
                        log_turn(session, "two")
                        await flush(session)
                        session.close()
        assert heard == list(session.events[2:])

    async def test_sessions_are_found_by_what_was_said_and_by_title(self, store: Store, tmp_path: Path) -> None:
        sessions = Sessions(store)
        for id, prompt in ("a", 'Mend the "Straße" gate'), ("b", "Paint the fence"):
            with closing(await store.open(id, tmp_path)) as session:
                log_turn(session, prompt, calls=["c"])
                await flush(session)
        await sessions.rename("b", " Garden\n work ")
        wanted = {'"STRASSE" g': ["a"], "garden work": ["b"], "done.": ["a", "b"], "result of": [], "turn/end": []}
        assert {text: sorted(info.id for info in await sessions.search(text)) for text in wanted} == wanted
        assert (await sessions.require("b")).title == "Garden work"

    async def test_a_session_is_deleted_with_its_subagents_unless_it_is_open(
        self, store: Store, tmp_path: Path
    ) -> None:
        sessions = _needs(store, "delete")
        for id, parent in ("child", "s"), ("grandchild", "child"), ("other", None):
            (await store.open(id, tmp_path, parent=parent)).close()
        with closing(await store.open("s", tmp_path)), pytest.raises(SessionError, match="open"):
            await sessions.delete("s")
        await sessions.delete("s")
        assert [info.id for info in await store.list()] == ["other"]
