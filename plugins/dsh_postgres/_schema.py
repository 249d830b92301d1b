"""The store's tables, one step for each version, and how values are written in them."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from hashlib import sha256

from dsh_sessions.seam import History, LogEvent, decode, encode

_VERSION_1 = r"""
CREATE TABLE dsh.sessions (
    number bigint PRIMARY KEY,
    key bytea NOT NULL UNIQUE,
    folder_key bytea NOT NULL,
    parent_key bytea,
    id text NOT NULL,
    cwd text NOT NULL,
    parent text,
    title text NOT NULL,
    created bigint NOT NULL,
    updated bigint NOT NULL,
    epoch bigint NOT NULL DEFAULT 0,
    batch bigint NOT NULL DEFAULT 0,
    holder bigint,
    resting boolean NOT NULL DEFAULT false,
    claimed timestamptz
) WITH (fillfactor = 80);
-- No column that a write changes has an index, so the row is updated within its page.
CREATE INDEX sessions_by_folder ON dsh.sessions (folder_key);
CREATE INDEX sessions_by_parent ON dsh.sessions (parent_key) WHERE parent_key IS NOT NULL;

CREATE TABLE dsh.events (
    session bigint REFERENCES dsh.sessions ON DELETE CASCADE,
    seq bigint,
    line text NOT NULL,
    PRIMARY KEY (session, seq)
);

CREATE TABLE dsh.drafts (
    session bigint REFERENCES dsh.sessions ON DELETE CASCADE,
    piece bigint,
    seq bigint NOT NULL,
    kind text NOT NULL,
    text text NOT NULL,
    PRIMARY KEY (session, piece)
);

CREATE TABLE dsh.phrases (
    session bigint NOT NULL REFERENCES dsh.sessions ON DELETE CASCADE,
    text text NOT NULL
);
CREATE INDEX phrases_by_session ON dsh.phrases (session);
CREATE EXTENSION IF NOT EXISTS pg_trgm SCHEMA dsh;
DO $$ BEGIN
    EXECUTE format(
        'CREATE INDEX phrases_by_text ON dsh.phrases USING gin (text %s.gin_trgm_ops)',
        (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_trgm')
    );
END $$;

CREATE FUNCTION dsh.hint(topic text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_notify('dsh_' || left(encode(sha256(convert_to(topic, 'UTF8')), 'hex'), 32), '')
$$;

-- A live holder has an advisory lock. After a restart of the server, it gets a moment to take that again.
CREATE FUNCTION dsh.is_held(s dsh.sessions) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF s.holder IS NULL OR s.resting THEN
        RETURN false;
    END IF;
    IF s.claimed < pg_postmaster_start_time() AND now() < pg_postmaster_start_time() + interval '10 s' THEN
        RETURN true;
    END IF;
    RETURN EXISTS (
        SELECT FROM pg_locks
        WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = s.holder
    );
END $$;

CREATE FUNCTION dsh.add_events(target bigint, seqs bigint[], lines text, phrases text[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO dsh.events SELECT target, * FROM unnest(seqs, string_to_array(lines, E'\n'));
    IF cardinality(phrases) > 0 THEN
        INSERT INTO dsh.phrases SELECT target, unnest(phrases);
    END IF;
END $$;

-- Stores one batch of a holder's, once however often it is sent. False if the epoch has moved on.
CREATE FUNCTION dsh.write(
    target bigint, my_epoch bigint, my_batch bigint, state text, new_title text, new_updated bigint,
    seqs bigint[], lines text, phrases text[], settled bigint, pieces text
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE dsh.sessions
    SET batch = my_batch, title = new_title, updated = new_updated, resting = state = 'resting',
        holder = CASE WHEN state <> 'closed' THEN holder END
    WHERE number = target AND epoch = my_epoch AND batch < my_batch;
    IF NOT FOUND THEN
        RETURN EXISTS (SELECT FROM dsh.sessions WHERE number = target AND epoch = my_epoch);
    END IF;
    IF lines <> '' THEN
        PERFORM dsh.add_events(target, seqs, lines, phrases);
    ELSIF state = 'open' THEN
        SET LOCAL synchronous_commit = off;  -- a draft is not worth a wait for the disk
    END IF;
    IF settled IS NOT NULL THEN
        DELETE FROM dsh.drafts WHERE session = target AND seq <= settled;
    END IF;
    IF pieces IS NOT NULL THEN
        INSERT INTO dsh.drafts
        SELECT target, * FROM json_to_recordset(pieces::json) AS (piece bigint, seq bigint, kind text, text text);
    END IF;
    PERFORM dsh.hint('session/' || target);
    RETURN true;
END $$;
"""

STEPS = (_VERSION_1,)


def escaped(text: str) -> str:
    """*text* as JSON writes it between quotes, since a `text` column refuses NUL."""
    return encode(text)[1:-2].decode()


def unescaped(stored: str) -> str:
    return str(decode(f'"{stored}"'.encode()))


def key_of(text: str) -> bytes:
    """What stands in an index for an id or a path, which may be longer than an index allows."""
    return sha256(escaped(text).encode()).digest()


def random_number() -> int:
    """A name that the sender picks, so that it can tell its own row from another's after a retry."""
    return 1 << 62 | secrets.randbits(62)


def searchable(text: str) -> str:
    return unescaped(escaped(text)).casefold().replace("\0", "\ufffd")


def event_values(events: Sequence[LogEvent], lines: Sequence[bytes]) -> dict[str, object]:
    """The arguments of `dsh.add_events`."""
    return {
        "seqs": "{" + ",".join(str(event.seq) for event in events) + "}",
        "lines": b"".join(lines)[:-1].decode(),
        "phrases": [searchable(phrase) for phrase in History.phrases(events) if phrase],
    }
