import os
import subprocess

from tests.support.parts import DSH


def demo(folder, **env):
    done = subprocess.run([DSH, "demo"], cwd=folder, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr


def test_the_demo_shows_each_promise_and_leaves_nothing_behind(tmp_path, home):
    (home / "cordis.patch.yml").write_text("not: [a patch")
    out, err = demo(tmp_path, TMPDIR=str(tmp_path), DSH_PERMISSION_MODE="danger-full-access")

    assert err == ""
    for expected in (
        "The model is a script",
        "base-agent",
        "hello.txt was written, and the home was not changed",
        "generation 1: this answer began",
        "generation 2: restarted style",
        "generation 1: ...",
        "the very last one.",
        "generation 2: THIS ONE BEGAN AFTER IT.",
        "refused: app.yml:4",
        "Did you mean 'maxSteps'?",
        "generation 2: STILL HERE",
        "DEEPSEEK_API_KEY",
    ):
        _, found, out = out.partition(expected)
        assert found, expected
    assert list(tmp_path.iterdir()) == []
    assert [path.name for path in home.iterdir()] == ["cordis.patch.yml"]


def test_the_demo_says_so_where_bubblewrap_cannot_start(tmp_path):
    broken = tmp_path / "bwrap"
    broken.write_text("#!/bin/sh\necho 'bwrap: No permissions to create a new namespace' >&2\nexit 1\n")
    broken.chmod(0o755)
    out, err = demo(tmp_path, PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert err.startswith("dsh: bubblewrap cannot start") and "under Landlock" in err
    assert "No permissions to create a new namespace" in err and "backend: landlock" in err
    assert "hello.txt was written, and the home was not changed" in out and "STILL HERE" in out
