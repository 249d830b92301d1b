-- A database at version 1, from pg_dump. Never edit it.


SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA dsh;

CREATE EXTENSION IF NOT EXISTS pg_trgm WITH SCHEMA dsh;

CREATE FUNCTION dsh.add_events(target bigint, seqs bigint[], lines text, phrases text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO dsh.events SELECT target, * FROM unnest(seqs, string_to_array(lines, E'\n'));
    IF cardinality(phrases) > 0 THEN
        INSERT INTO dsh.phrases SELECT target, unnest(phrases);
    END IF;
END $$;

CREATE FUNCTION dsh.hint(topic text) RETURNS void
    LANGUAGE sql
    AS $$
    SELECT pg_notify('dsh_' || left(encode(sha256(convert_to(topic, 'UTF8')), 'hex'), 32), '')
$$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE dsh.sessions (
    number bigint NOT NULL,
    key bytea NOT NULL,
    folder_key bytea NOT NULL,
    parent_key bytea,
    id text NOT NULL,
    cwd text NOT NULL,
    parent text,
    title text NOT NULL,
    created bigint NOT NULL,
    updated bigint NOT NULL,
    epoch bigint DEFAULT 0 NOT NULL,
    batch bigint DEFAULT 0 NOT NULL,
    holder bigint,
    resting boolean DEFAULT false NOT NULL,
    claimed timestamp with time zone
)
WITH (fillfactor='80');

CREATE FUNCTION dsh.is_held(s dsh.sessions) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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

CREATE FUNCTION dsh.write(target bigint, my_epoch bigint, my_batch bigint, state text, new_title text, new_updated bigint, seqs bigint[], lines text, phrases text[], settled bigint, pieces text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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

CREATE TABLE dsh.drafts (
    session bigint NOT NULL,
    piece bigint NOT NULL,
    seq bigint NOT NULL,
    kind text NOT NULL,
    text text NOT NULL
);

CREATE TABLE dsh.events (
    session bigint NOT NULL,
    seq bigint NOT NULL,
    line text NOT NULL
);

CREATE TABLE dsh.phrases (
    session bigint NOT NULL,
    text text NOT NULL
);

CREATE TABLE dsh.versions (
    name text NOT NULL,
    version integer NOT NULL
);

INSERT INTO dsh.drafts VALUES (6034133329583683797, 4294967297, 15, 'text', 'Half way');

INSERT INTO dsh.events VALUES (9093234626427342972, 0, '{"type":"turn/start","seq":0,"time":1798287565585,"data":{"turn":1}}');
INSERT INTO dsh.events VALUES (9093234626427342972, 1, '{"type":"user/message","seq":1,"time":1798287565585,"data":{"id":"7e12c341dc6ad208052b00b1","role":"user","content":[{"type":"text","text":"Find the hinge"}],"source":{"kind":"user"}}}');
INSERT INTO dsh.events VALUES (9093234626427342972, 2, '{"type":"step/start","seq":2,"time":1798287565585,"data":{"turn":1,"step":1}}');
INSERT INTO dsh.events VALUES (9093234626427342972, 3, '{"type":"assistant/message","seq":3,"time":1798287565585,"data":{"turn":1,"step":1,"message":{"id":"54280dbc44bd407a3c6c34fc","role":"assistant","content":[{"type":"text","text":"Done."}],"source":{}}}}');
INSERT INTO dsh.events VALUES (9093234626427342972, 4, '{"type":"step/end","seq":4,"time":1798287565586,"data":{"turn":1,"step":1}}');
INSERT INTO dsh.events VALUES (9093234626427342972, 5, '{"type":"turn/end","seq":5,"time":1798287565586,"data":{"turn":1,"reason":{"kind":"completed"}}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 0, '{"type":"turn/start","seq":0,"time":1798287565577,"data":{"turn":1}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 1, '{"type":"user/message","seq":1,"time":1798287565577,"data":{"id":"1295bce6c2047e3118930764","role":"user","content":[{"type":"text","text":"Mend the Straße gate\u0000 日本語"}],"source":{"kind":"user"}}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 2, '{"type":"step/start","seq":2,"time":1798287565577,"data":{"turn":1,"step":1}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 3, '{"type":"assistant/message","seq":3,"time":1798287565577,"data":{"turn":1,"step":1,"message":{"id":"f1a5bdd324732444cd28bbbc","role":"assistant","content":[{"type":"reasoning","text":"Look first.","replay":{"signature":"c2ln+/8="}},{"type":"tool-call","id":"c","name":"read","arguments":"{}"}],"source":{}}}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 4, '{"type":"tool/call","seq":4,"time":1798287565578,"data":{"turn":1,"step":1,"callId":"c","name":"read","arguments":"{}"}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 5, '{"type":"tool/result","seq":5,"time":1798287565578,"data":{"turn":1,"step":1,"message":{"id":"e3f9bcfe2adb5e9126ea1f4b","role":"tool","content":[{"type":"text","text":"result of c"}],"source":{},"toolCallId":"c","isError":false}}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 6, '{"type":"step/end","seq":6,"time":1798287565578,"data":{"turn":1,"step":1}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 7, '{"type":"step/start","seq":7,"time":1798287565578,"data":{"turn":1,"step":2}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 8, '{"type":"assistant/message","seq":8,"time":1798287565578,"data":{"turn":1,"step":2,"message":{"id":"80c1070fed5988f62ed4c88d","role":"assistant","content":[{"type":"text","text":"Mended."}],"source":{}}}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 9, '{"type":"step/end","seq":9,"time":1798287565578,"data":{"turn":1,"step":2}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 10, '{"type":"turn/end","seq":10,"time":1798287565578,"data":{"turn":1,"reason":{"kind":"completed"}}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 11, '{"type":"session/title","seq":11,"time":1798287565578,"data":{"title":"The gate"}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 12, '{"type":"turn/start","seq":12,"time":1798287565578,"data":{"turn":2}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 13, '{"type":"user/message","seq":13,"time":1798287565578,"data":{"id":"f48eb252499013587143dc91","role":"user","content":[{"type":"text","text":"Now paint it"}],"source":{"kind":"user"}}}');
INSERT INTO dsh.events VALUES (6034133329583683797, 14, '{"type":"step/start","seq":14,"time":1798287565578,"data":{"turn":2,"step":1}}');

INSERT INTO dsh.phrases VALUES (9093234626427342972, 'find the hinge');
INSERT INTO dsh.phrases VALUES (9093234626427342972, 'done.');
INSERT INTO dsh.phrases VALUES (6034133329583683797, 'mend the strasse gate� 日本語');
INSERT INTO dsh.phrases VALUES (6034133329583683797, 'mended.');
INSERT INTO dsh.phrases VALUES (6034133329583683797, 'the gate');
INSERT INTO dsh.phrases VALUES (6034133329583683797, 'now paint it');

INSERT INTO dsh.sessions VALUES (9093234626427342972, '\xddc9e669194254cef019a29d3619a2c16592e5d52e1a81e98b01bd52319149a3', '\xea0135bca5e3bd815f5b7b8f8c83d86f584697bc29e0cc3b30937153abef2844', '\xc4860706afedef32bf38a63d7498b9893f11000ba5cad8337e32754901f59818', 'child', '/project', 'a \"sample\"\u0000', 'Find the hinge', 1798287565578, 1798287565586, 1, 1, NULL, false, '2026-12-26 12:19:25.582847+00');
INSERT INTO dsh.sessions VALUES (6034133329583683797, '\xc4860706afedef32bf38a63d7498b9893f11000ba5cad8337e32754901f59818', '\xea0135bca5e3bd815f5b7b8f8c83d86f584697bc29e0cc3b30937153abef2844', NULL, 'a \"sample\"\u0000', '/project', NULL, 'The gate', 1798287565571, 1798287565578, 1, 1, NULL, false, '2026-12-26 12:19:25.574879+00');

INSERT INTO dsh.versions VALUES ('sessions', 1);

ALTER TABLE ONLY dsh.drafts
    ADD CONSTRAINT drafts_pkey PRIMARY KEY (session, piece);

ALTER TABLE ONLY dsh.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (session, seq);

ALTER TABLE ONLY dsh.sessions
    ADD CONSTRAINT sessions_key_key UNIQUE (key);

ALTER TABLE ONLY dsh.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (number);

ALTER TABLE ONLY dsh.versions
    ADD CONSTRAINT versions_pkey PRIMARY KEY (name);

CREATE INDEX phrases_by_session ON dsh.phrases USING btree (session);

CREATE INDEX phrases_by_text ON dsh.phrases USING gin (text dsh.gin_trgm_ops);

CREATE INDEX sessions_by_folder ON dsh.sessions USING btree (folder_key);

CREATE INDEX sessions_by_parent ON dsh.sessions USING btree (parent_key) WHERE (parent_key IS NOT NULL);

ALTER TABLE ONLY dsh.drafts
    ADD CONSTRAINT drafts_session_fkey FOREIGN KEY (session) REFERENCES dsh.sessions(number) ON DELETE CASCADE;

ALTER TABLE ONLY dsh.events
    ADD CONSTRAINT events_session_fkey FOREIGN KEY (session) REFERENCES dsh.sessions(number) ON DELETE CASCADE;

ALTER TABLE ONLY dsh.phrases
    ADD CONSTRAINT phrases_session_fkey FOREIGN KEY (session) REFERENCES dsh.sessions(number) ON DELETE CASCADE;
