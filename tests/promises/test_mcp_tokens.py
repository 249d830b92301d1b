"""A sign-in that is stored in `mcp-oauth-v1` is honoured by every later release."""

import sqlite3
from contextlib import closing
from pathlib import Path

from dsh_tools.mcp._oauth import Login
from dsh_wire.seam import Http


async def test_a_stored_token_is_used_with_no_new_sign_in(home, monkeypatch):
    monkeypatch.delattr(Http, "request")  # the sample's server is gone, and its port may be another's
    (folder := home / "mcp-oauth-v1").mkdir(0o700, parents=True)
    (file := folder / "oauth.sqlite3").touch(0o600)
    with closing(sqlite3.connect(file)) as store:
        store.executescript(Path(__file__).with_name("mcp-oauth-1.sql").read_text())
    login = Login("s", "http://127.0.0.1:45989/mcp")
    await login.renew("", 401, "Bearer", give_up=False)
    assert login.token == "stored-access"
