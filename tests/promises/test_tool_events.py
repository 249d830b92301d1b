"""What the tools and approvals have logged means the same in every later release. These samples are never edited."""

import json

from tests.tools.conftest import bench  # noqa: F401

SAMPLE = """\
["approval/decided", {"callId": "c1", "tool": "bash", "outcome": "allowed-session", "by": "user", \
"why": "it matches the ask rule bash", "sessionId": "s", "subject": "echo go 1", "escalation": null, \
"prefix": "echo go", "rule": "it matches the ask rule bash"}]
["approval/decided", {"callId": "c2", "tool": "write", "outcome": "allowed-session", "by": "user", \
"why": "it asks to write in ROOT/notes", "sessionId": "s", "subject": "ROOT/notes/a", "escalation": null, \
"opens": "ROOT/notes", "folder": "ROOT/notes", "rule": ""}]
["file/written", {"file": "ROOT/notes/a", "digest": "7692c3ad3540bb80"}]
["job/registered", {"jobId": "bash-1", "label": "sleep 1"}]
["job/settled", {"jobId": "bash-1", "label": "sleep 1", "status": "exit code: 0"}]
"""


async def test_grants_files_jobs_and_moves_of_log_version_1(bench):  # noqa: F811
    root, session = bench.cwd.parent, bench.caller.session
    (root / "notes").mkdir()
    (root / "notes/a").write_text("one")
    for line in SAMPLE.replace("ROOT", str(root)).splitlines():
        session.append(*json.loads(line))
    await bench.update("approval", config={"ask": ["bash"]})
    assert "bash-2" in await bench.ok("bash", command="echo go 2", run_in_background=True)

    session.append("working-directory/change", {"path": str(root / "notes")})
    await bench.add("cd", "tool-working-directory")
    assert await bench.ok("write", file_path="a", content="two") == "Replaced a."
