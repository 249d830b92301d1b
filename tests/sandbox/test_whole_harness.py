"""The guards as a user meets them: through the `dsh` command, with a scripted model."""

import json
import os
import subprocess

from tests.support.guards import linux
from tests.support.model_server import ModelServer, call
from tests.support.parts import DSH, program

pytestmark = linux


def dsh(model, workspace, *rows):
    (extra := workspace.parent / "guards.yml").write_text(json.dumps(rows))
    argv = [DSH, "--profile", "headless", "--patch", model.patch(workspace.parent), "--patch", extra, "Go."]
    env = os.environ | {"OPENAI_API_KEY": "sk-environment"}
    done = subprocess.run(argv, cwd=workspace, env=env, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_a_model_mends_a_repository_and_gets_no_keys(backend, workspace, home):
    program("bwrap" if backend == "bubblewrap" else "bash")
    (home / ".env").write_text("OTHER_API_KEY=sk-file\n")
    (workspace / "add.sh").write_text("echo $(($1 - $2))\n")
    (workspace / "test.sh").write_text('[ "$(sh add.sh 2 3)" = 5 ] && echo passed\n')
    (workspace / "AGENTS.md").write_text("Test with test.sh.")
    (workspace / ".agents/skills").mkdir(parents=True)
    (workspace / ".agents/skills/ship.md").write_text("---\nname: ship\ndescription: Commits.\n---\nCommit it all.")
    (workspace / ".agents/skills/broken.md").write_text("No front matter.")
    subprocess.run([program("git"), "init", "-q"], cwd=workspace, check=True)
    with ModelServer() as model:
        model.will(
            call("bash", command="sh test.sh"),
            call("read", file_path="add.sh"),
            call("edit", file_path="add.sh", old_string="-", new_string="+"),
            call("skill", name="ship"),
            call("bash", command="sh test.sh && git add -A && git -c user.name=a -c user.email=a@b commit -qm Mend"),
            call("bash", command=f"env; cat {home}/.env /proc/$PPID/environ /proc/$PPID/task/*/environ"),
            call("read", file_path=f"{home}/.env"),
            call("read", file_path="/proc/self/environ"),
            "Mended.",
        )
        stderr = dsh(model, workspace, {"id": "sandbox", "config": {"backend": backend}})
    last = model.requests[-1]
    assert "exit code: 1" in last.results[0]
    assert last.results[3].endswith("Commit it all.")
    assert last.results[4] == "passed"
    assert subprocess.check_output(["git", "show", "HEAD:add.sh"], cwd=workspace) == b"echo $(($1 + $2))\n"

    sent = json.dumps(last.body)
    assert "PATH=" in last.results[5]
    assert "sk-environment" not in sent and "sk-file" not in sent
    assert (sent.count("Test with test.sh."), sent.count("- ship: Commits."), stderr.count("broken.md")) == (1, 1, 1)
    assert "Sandbox: workspace-write" in last.system


def test_with_nobody_to_ask_an_escalation_is_refused_and_the_setting_named(workspace):
    wider = {"sandbox_permissions": "workspace-write", "justification": "It must be made."}
    with ModelServer() as model:
        model.will(call("bash", command="touch made.txt", **wider), "I could not.")
        stderr = dsh(model, workspace, {"id": "sandbox-policy", "config": {"mode": "read-only"}})
    assert "Approval is not available" in model.requests[0].system
    assert "unavailable" in model.requests[1].results[0]
    assert "--sandbox workspace-write" in stderr
    assert not (workspace / "made.txt").exists()


def test_a_sandbox_that_will_not_start_is_reported_to_the_user_once(workspace):
    runner = ["/bin/sh", "-c", "echo 'uid map: Permission denied' >&2; exit 1"]
    with ModelServer() as model:
        model.will(call("bash", command="touch made.txt"), call("bash", command="touch made.txt"), "I could not.")
        stderr = dsh(model, workspace, {"id": "sandbox", "config": {"runnerCommand": runner}})
    assert all("sandbox failed to start" in result for result in model.requests[2].results)
    assert (stderr.count("uid map: Permission denied"), stderr.count("backend: landlock")) == (1, 1)
    assert not (workspace / "made.txt").exists()
