"""Rules against real Bash. `zap` is a stand-in program, which only notes that it ran."""

import os
import random
import subprocess

import pytest

from dsh_approval.seam import APPROVAL, ApprovalRequest
from dsh_core import Tree
from tests.support.guards import GUARDS

SEEN = [
    "zap x",
    "true; zap x",
    "true && zap x",
    "false || zap x",
    "true | zap x",
    "true |& zap x",
    "true & zap x",
    "true\nzap x",
    "true # it's\nzap x",
    "echo a#b; zap x",
    "echo $(zap x)",
    "echo `zap x`",
    'echo "a $(echo ")"; zap x) b"',
    "cat <(zap x)",
    "echo > $(zap x)a",
    "cat <<END\n$(zap x)\nEND",
    "cat <<'END'\nit's\nEND\nzap x",
    "cat <<< $(zap x)",
    "echo ${A:-$(zap x)}",
    "echo $'\\''; zap x",
    "2>/dev/null zap x",
    ">&-zap x",
    "true&&>&-zap x",
    "z'a'\"p\" x",
    "\\zap   x",
    "za\\\np x",
    "./zap x",
    "A=1 B='2 3' zap x",
    "(zap x)",
    "{ zap x; }",
    "! zap x",
    "if true; then zap x; fi",
    "for a in 1; do zap x; done",
    "case a in a) zap x;; esac",
    "f() { zap x; }; f",
    "function f { zap x; }; f",
    "env -u A B=1 zap x",
    "env -S 'zap x'",
    "timeout 9 nice -n 1 zap x",
    "command zap x",
    "time zap x",
    "echo x | xargs zap",
    "find . -maxdepth 0 -exec zap {} \\;",
    "bash -c 'true; zap x'",
    "env sh -ec \"bash -c 'zap x'\"",
    "eval zap x",
    "trap 'zap x' EXIT",
]
HIDDEN = [
    "A=zap; $A x",
    "$(echo zap) x",
    "$'\\x7aap' x",
    "./za? x",
    "{zap,x}",
    "echo zap x | sh",
    "echo zap x | env bash -s",
    "bash <<< 'zap x'",
    "source <(echo zap x)",
    "echo zap x | . /dev/stdin",
    'A="zap x"; bash -c "$A"',
    "echo zap | xargs -I@ env @ x",
    "echo zap | xargs env",
    "find . -name zap -exec {} x \\;",
    'echo "$(case a in a) zap x;; esac)"',
    "printf -v 'a[$(zap x)]' 1",
    "echo $((1<<2))\nzap x\n2",
    "a[1<<2]=1\nzap x\n2]=1",
]
HARMLESS = [
    "echo zap x",
    "echo 'a; zap x'",
    'git commit -m "zap it; zap all"',
    "echo '$(zap x)' # ; zap x",
    "cat > notes <<'END'\nzap x $(zap y)\nEND",
    "find . -name zap",
    "zapper x",
    "ls *.py $HOME 2>&1 | head",
    "source .venv/bin/activate && pytest",
    "[ -f a ] && timeout 9 make",
    'for f in *.py; do wc -l "$f"; done',
    "git ls-files | xargs grep -n 'a.*b'",
    "env CI=1 make -C . all",
    "find . -name '*.py' -exec grep -l x {} +",
]


@pytest.fixture
def judge(session):
    async def judge(subjects, tool="bash", key="command", **config):
        async with Tree.open(GUARDS, [{"id": "approval", "config": config}]) as tree:
            verdicts = {}
            for subject in subjects:
                with tree.lease() as gen:
                    await gen[APPROVAL].decide(ApprovalRequest("a", "c", tool, {key: subject}, subject), session, None)
                outcome = session.last("approval/decided").data["outcome"]
                verdicts[subject] = {"allowed": "allow", "unavailable": "ask", "rejected": "deny"}[outcome]
            return verdicts

    return judge


@pytest.fixture
def zaps(tmp_path):
    (tmp_path / "zap").write_text(f"#!/bin/sh\n: > {tmp_path}/ran\n")
    (tmp_path / "zap").chmod(0o755)

    def zaps(command):
        (tmp_path / "ran").unlink(missing_ok=True)
        env = {"PATH": f"{tmp_path}:{os.defpath}"}
        subprocess.run(["bash", "-c", command], cwd=tmp_path, env=env, input=b"", capture_output=True, timeout=60)
        return (tmp_path / "ran").exists()

    return zaps


def test_the_examples_really_run_it(zaps):
    assert [command for command in SEEN + HIDDEN if not zaps(command)] == []


async def test_a_deny_rule_finds_its_command_or_asks(judge):
    assert await judge(SEEN, deny=["bash(zap *)"], allow=["bash"]) == dict.fromkeys(SEEN, "deny")
    assert [c for c, verdict in (await judge(HIDDEN, deny=["bash(zap *)"])).items() if verdict == "allow"] == []
    assert await judge(HARMLESS, deny=["bash(zap *)"]) == dict.fromkeys(HARMLESS, "allow")


async def test_allow_rules_must_cover_all_of_a_command(judge):
    allow = [f"bash({name} *)" for name in ("echo", "true", "false", "cat", "find", "git status")] + [
        "bash(make > log)"
    ]
    covered = ["git status", "git  'status' -s && echo ok | cat", "cat *.py 2>&1 >/dev/null", "make > log"]
    others = [*SEEN, *HIDDEN, "echo a > f", "echo a >& f", "A=1 echo", "./echo a", "git statusx", "'git status'"]
    assert await judge(covered, ask=["bash"], allow=allow) == dict.fromkeys(covered, "allow")
    assert await judge(others, ask=["bash"], allow=allow) == dict.fromkeys(others, "ask")


async def test_whatever_the_rules_let_through_does_not_run_it(judge, zaps):
    pieces = ["zap x", "zap", "echo ", " ", ";", "\n", "&&", "|", "'", '"', "\\", "`", "$(", ")", "(", "#", "$", "{"]
    pieces += ["}", "${A:-", "<<E", "\nE\n", "$'", "\\\n", "A=", "eval ", "2>&1", "\r", "<", "[", "]"]
    rng = random.Random(1)
    texts = {"echo " + "".join(rng.choices(pieces, k=rng.randint(2, 8))) for _ in range(2000)}
    texts = sorted(text for text in texts if "zap" in text)
    denying = await judge(texts, deny=["bash(zap *)"])
    allowing = await judge(texts, ask=["bash"], allow=["bash(echo *)"])
    passed = [text for text in texts if "allow" in (denying[text], allowing[text])]
    assert len(passed) > 100
    assert [text for text in passed if zaps(text)] == []


async def test_a_narrow_ask_beats_a_broad_allow_and_a_near_miss_asks(judge):
    expected = {
        "git log": "allow",
        "git commit -m x": "ask",
        "git push": "deny",
        "git -C . push origin": "ask",
        "git $VERB": "ask",
    }
    rules = {"allow": ["bash(git *)"], "ask": ["Bash(git commit *)"], "deny": ["bash(git push *)"]}
    assert await judge(expected, **rules) == expected


async def test_a_deny_rule_sees_behind_a_projects_runner(judge):
    runners = ["uv run", "uv run --with a python3 -m", ".venv/bin/python -m", "npx -y", "bundle exec", "conda run -n a"]
    expected = {f"{runner} zap x": "deny" for runner in runners}
    expected |= dict.fromkeys(["uv run pytest -k zap", "python -m pytest tests/*.py", "npm run build"], "allow")
    assert await judge(expected, deny=["bash(zap *)"]) == expected


async def test_a_rule_in_claude_codes_spelling_holds_back_what_it_names(judge):
    expected = {"git push": "deny", "git push origin": "deny", "npm run db:drop": "ask", "git pushy": "allow"}
    assert await judge(expected, deny=["Bash(git push:*)"], ask=["bash(npm run db:*)"]) == expected


async def test_a_command_too_big_or_deep_to_read_is_asked_about(judge):
    commands = ["$(" * 5000, "echo " + "a" * 600_000, "env " * 5000, "npx -y " * 5000, "eval " * 200]
    assert set((await judge(commands, deny=["bash(zap *)"])).values()) == {"ask"}


async def test_path_rules_see_through_links_and_dots(judge, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/link").symlink_to("../.env")
    (tmp_path / "docs/up").symlink_to("..")
    expected = {
        "docs/a[1].md": "allow",
        str(tmp_path / "docs/a.md"): "allow",
        "docs/../main.py": "ask",
        "docs/up/main.py": "ask",
        "./.env": "deny",
        "docs/link": "deny",
    }
    rules = {"allow": ["write(docs/*)"], "ask": ["write"], "deny": ["*(.env)"]}
    assert await judge(expected, "write", "file_path", **rules) == expected


async def test_a_rule_can_name_a_family_of_tools(judge):
    assert await judge([""], "mcp__db__drop", "table", deny=["mcp__db__*"]) == {"": "deny"}
    assert await judge([""], "mcp__notes__add", "text", deny=["mcp__db__*"]) == {"": "allow"}
