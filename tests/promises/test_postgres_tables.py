"""A database of version 1 opens whole in every later release."""

from contextlib import closing
from pathlib import Path

import psycopg

from dsh_sessions.seam import Sessions
from tests.support.engines import postgres, postgres_url  # noqa: F401
from tests.support.stores import postgres_store

ID = 'a "sample"\x00'


async def test_a_stored_session_is_listed_found_and_resumed(postgres_url):  # noqa: F811
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(Path(__file__).with_name("postgres-1.sql").read_text("utf-8"))
    async with postgres_store() as store:
        listed = {info.id: (info.title, info.parent) for info in await store.list(Path("/project"))}
        assert listed == {ID: ("The gate", None), "child": ("Find the hinge", ID)}
        assert [info.id for info in await Sessions(store).search("STRASSE")] == [ID]
        with closing(await store.open(ID, Path("/project"), create=False)) as session:
            said = [message.text for _, message in session.history]
            assert said == ["Mend the Straße gate\x00 日本語", "", "result of c", "Mended.", "Now paint it", "Half way"]
        assert list(await store.read(ID)) == list(session.events)
