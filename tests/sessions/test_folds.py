"""Typed events and folds, as a plugin uses them; and following a log from outside."""

from contextlib import aclosing, closing
from typing import TypedDict

import anyio

from dsh_sessions.conformance import log_turn
from dsh_sessions.seam import Draft, Events, EventType, Fold, Sessions, unrewound


class Note(TypedDict):
    text: str


NOTE = EventType[Note]("test/note")


def notes(**options):
    fold = Fold(list[str], **options)
    fold.on(NOTE)(lambda texts, note: texts.append(note["text"]))
    return fold


def noting_turn(session, number):
    Events.TURN_START.append(session, {"turn": number})
    NOTE.append(session, {"text": str(number)})
    Events.TURN_END.append(session, {"turn": number, "reason": {"kind": "completed"}})


async def test_a_fold_follows_rewinds_and_their_undoing_unless_told_not_to(store, tmp_path):
    standing, every = notes(), notes(rewinds=False)
    with closing(await store.open("s", tmp_path)) as session:
        noting_turn(session, 1), noting_turn(session, 2)
        assert standing.of(session) == ["1", "2"]
        session.rewind(1)
        noting_turn(session, 3)
        assert standing.of(session) == ["1", "3"]
        session.rewind(2)
        assert standing.of(session) == standing.over(session.events) == ["1", "2"]
        assert [note["text"] for event in unrewound(session.events) if (note := NOTE.of(event))] == ["1", "2"]
        session.rewind(0)
        assert (standing.of(session), every.of(session), NOTE.last(session)) == ([], ["1", "2", "3"], {"text": "3"})


async def test_a_fold_reads_each_event_once_and_skips_a_malformed_one(store, tmp_path, caplog):
    fold = notes()
    with closing(await store.open("s", tmp_path)) as session:
        session.append(NOTE, {"txt": "old shape"})
        for number in (1, 2):
            noting_turn(session, number)
            assert fold.of(session)[-1] == str(number)
    assert caplog.text.count("Skipped event 0") == 1


async def test_a_follower_sees_a_draft_grow_and_what_a_dead_writer_left(store, tmp_path):
    with closing(await store.open("s", tmp_path)) as session, anyio.fail_after(60):
        log_turn(session, "one")
        session.append("turn/start", {"turn": 2})
        session.draft("text", "Half")
        pieces = []
        async with aclosing(Sessions(store).follow("s", after=session.events[-1].seq)) as news:
            async for piece in news:
                pieces.append(piece)
                session.draft("text", " way")
                session.close()
    assert pieces == [Draft("text", "Half"), Draft("text", " way")]
    assert [item async for item in Sessions(store).follow("s")] == [*session.events, *pieces]
