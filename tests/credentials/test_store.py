import os
import shlex
import sys
import time
import traceback

import anyio
import pytest
import yaml

from dsh_core import Tree, mask
from dsh_credentials.seam import CREDENTIALS, SECRETS, CredentialError, child_environment
from tests.support.parts import shared


@pytest.fixture
async def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with Tree.open([{"id": "credentials", "name": "credentials"}]) as tree:
        yield tree


@pytest.fixture
def keys(tree):
    return tree.lease()[CREDENTIALS]


@pytest.fixture
def file(home):
    path = home / ".credentials.yaml"
    path.touch(0o600)
    return path


async def configure(tree, **config):
    async with tree.edit() as edit:
        edit.update("credentials", config=config)
    return tree.lease()[CREDENTIALS]


async def test_each_source_beats_the_last_from_the_very_next_call(tree, keys, file, home, tmp_path, monkeypatch):
    assert await keys.resolve("MY_KEY") is None
    (home / ".env").write_text("MY_KEY=home")
    assert await keys.resolve("MY_KEY") == "home"
    (tmp_path / ".env").write_text("MY_KEY=project")
    monkeypatch.setenv("MY_KEY", " ")
    assert await keys.resolve("MY_KEY") == "project"
    monkeypatch.setenv("MY_KEY", "variable\n")
    assert await keys.resolve("MY_KEY") == "variable"
    await keys.store("MY_KEY", "stored")
    assert await keys.resolve("MY_KEY") == "stored"
    assert await keys.resolve("MY") is None
    assert await (await configure(tree, commands={"MY_KEY": "echo printed"})).resolve("MY_KEY") == "printed"


async def test_a_key_is_masked_once_it_is_resolved_but_a_placeholder_is_not(keys, monkeypatch):
    for value in ("ollama", "r3al-k3y"):
        monkeypatch.setenv("MINE", value)
        await keys.resolve("MINE")
    assert mask("ollama refused r3al-k3y") == "ollama refused ***"


async def test_a_dotenv_sets_no_variable_and_cannot_pass_one_key_off_as_another(tree, keys, tmp_path, monkeypatch):
    monkeypatch.setenv("BANK_KEY", "precious")
    (tmp_path / ".env").write_bytes(
        b'\xef\xbb\xbfexport MY_KEY="${BANK_KEY}" # mine\r\n\r\n# caf\xe9\r\nnot a line\r\nDEEPSEEK_BASE_URL=x\r\n'
    )
    assert await keys.resolve("MY_KEY") == "${BANK_KEY}"
    assert "DEEPSEEK_BASE_URL" not in os.environ
    assert await (await configure(tree, projectEnv=False)).resolve("MY_KEY") is None


async def test_a_dotenv_folder_is_passed_over_and_a_broken_line_is_named(keys, home, tmp_path):
    (tmp_path / ".env").mkdir()
    (home / ".env").write_text('A=1\n\nMY_KEY="sk-hush\n')
    with pytest.raises(CredentialError, match=r"\.env:3: ") as raised:
        await keys.resolve("MY_KEY")
    assert "hush" not in str(raised.value)


async def test_the_file_that_dsh_accepts_is_read(keys, file):
    file.write_bytes(shared("dsh/samples/.credentials.yaml").read_bytes())
    assert await keys.resolve("LOCAL_API_KEY") == "sk-fake-local"


@pytest.mark.parametrize(
    "saved",
    [
        b"MY_KEY: 0123\n",
        b"\xef\xbb\xbfversion: 1\r\n\r\nrefs:\r\n  MY_KEY: '0123' # \xd0\xba\r\n  NONE:\r\nrecords:\r\n",
    ],
)
async def test_reading_takes_the_text_as_written_and_changes_nothing(keys, file, saved):
    file.write_bytes(saved)
    assert (await keys.resolve("MY_KEY"), file.read_bytes()) == ("0123", saved)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b'version: 1\nrefs:\n  A: "sk-hush\n', ":4: this is not valid YAML"),
        (b"version: 1\nrefs:\n  A: !sk-hush x\n", ":3: this is not valid YAML"),
        (b"version: 1\nrefs:\n  A: !!bool sk-hush\n", "not valid YAML"),
        (b"version: 1\nrefs:\n  A: sk-hush\n  A: x\n", ":4: this name is also on line 3"),
        (b"version: 1\nrefs:\n  A:sk-hush\n", ":3: a mapping belongs here"),
        (b"version: 1\nrefs:\n  sk-hush: x\n", ":3: a name of letters"),
        (b"version: 1\nrefs:\nA: sk-hush\n", ":3: only version, refs and records"),
        (b"version: 2\nrefs: {A: sk-hush}\n", "only version 1"),
        (b'A: "sk-hush\\r\\nHost: x"', "line break"),
        ("A: sk-hush".encode("utf-16"), "Save it as UTF-8"),
        pytest.param(b"A: sk-hush\n" + b"#" * 2**20, "1 MiB", id="huge"),
    ],
)
async def test_a_bad_file_is_located_and_never_quoted(keys, file, saved, message):
    file.write_bytes(saved)
    with pytest.raises(CredentialError, match=message) as raised:
        await keys.resolve("A")
    assert "hush" not in "".join(traceback.format_exception(raised.value))


async def test_a_file_that_is_open_to_others_or_broken_is_refused_and_kept(keys, file):
    file.write_text("refs: [")
    with pytest.raises(CredentialError, match="not valid YAML"):
        await keys.store("B", "b")
    file.chmod(0o640)
    with pytest.raises(CredentialError, match="chmod 600"):
        await keys.resolve("A")
    assert file.read_text() == "refs: ["


async def test_concurrent_writes_all_land_in_one_private_file(keys, home):
    async with anyio.create_task_group() as tasks:
        for number in range(12):
            tasks.start_soon(keys.store, f"K{number}", f"0{number}")
    await keys.store("K0", None)
    (file,) = home.iterdir()
    assert file.stat().st_mode & 0o777 == 0o600
    assert yaml.safe_load(file.read_text()) == {"version": 1, "refs": {f"K{n}": f"0{n}" for n in range(1, 12)}}


@pytest.mark.parametrize(("cache", "second"), [(0, "2"), (60_000, "1")])
async def test_concurrent_calls_share_one_run_of_a_command(tree, tmp_path, cache, second):
    runs = shlex.quote(str(tmp_path / "runs"))
    keys = await configure(tree, commands={"K": f"echo >> {runs}; wc -l < {runs}"}, commandCacheMs=cache)
    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(keys.resolve, "K")
    assert await keys.resolve("K") == second


@pytest.mark.parametrize(
    ("command", "limit", "message"),
    [
        ("echo hush; echo hush >&2; exit 3", 60_000, "exited with 3"),
        ("true", 60_000, "printed nothing"),
        ("echo hush; echo notes", 60_000, "line break"),
        (f"exec {sys.executable} -c 'import signal; signal.pause()'", 50, "commandTimeoutMs"),
    ],
)
async def test_a_failed_command_never_falls_back(tree, monkeypatch, capfd, command, limit, message):
    monkeypatch.setenv("K", "other")
    with pytest.raises(CredentialError, match=message) as raised:
        await (await configure(tree, commands={"K": command}, commandTimeoutMs=limit)).resolve("K")
    assert "hush" not in str(raised.value) + capfd.readouterr().err


async def test_concurrent_calls_share_one_renewal_even_across_a_reload(tree, keys, file):
    await keys.store("p", {"refresh": "r", "access": "old", "expires": (time.time() + 60) * 1000})
    renewals, got = [], []

    async def renew(grant):
        renewals.append(grant["refresh"])
        await anyio.wait_all_tasks_blocked()
        return {"access": "new", "expires": (time.time() + 3600) * 1000}

    async def use(store):
        got.append((await store.grant("p", renew))["access"])

    newer = await configure(tree, commandCacheMs=1)
    async with anyio.create_task_group() as tasks:
        for store in (keys, newer) * 3:
            tasks.start_soon(use, store)
    await use(newer)
    assert (renewals, got) == (["r"], ["new"] * 7)
    record = yaml.safe_load(file.read_text())["records"]["llm-pi-ai/p"]
    assert (record["kind"], record["payload"]["refresh"], record["payload"]["access"]) == ("grant", "r", "new")


async def test_a_renewal_does_not_undo_a_logout(keys):
    async def renew(grant):
        await keys.store("p", None)
        return {"access": "late"}

    await keys.store("p", {"refresh": "r"})
    await keys.grant("p", renew)
    assert await keys.grant("p", renew) is None


async def test_keys_that_no_row_names_are_kept_from_children(tree, home, tmp_path, monkeypatch):
    hidden = ("STRIPE_API_KEY", "gh_token", "DB_PASSWORD", "AWS_SECRET_ACCESS_KEY")
    for name in (*hidden, "TOKENIZERS_PARALLELISM"):
        monkeypatch.setenv(name, "x")
    environment = child_environment(tree.lease())
    assert not environment.keys() & hidden
    assert {"PATH", "TOKENIZERS_PARALLELISM"} <= environment.keys()
    files = tree.lease().contributions(SECRETS)["credentials"].files
    assert set(files) == {home / ".credentials.yaml", home / ".env", tmp_path / ".env"}
    await configure(tree, secretPatterns=["*_api_key"])
    assert child_environment(tree.lease()).keys() & hidden == set(hidden[1:])
