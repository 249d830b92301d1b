"""A checkpoint store of version 1 can be restored from by every later release. This sample is never edited."""

import hashlib
import os
import subprocess
import tarfile
from pathlib import Path

from tests.support.parts import DSH, program

SAMPLE = Path(__file__).with_name("checkpoints-v1")


def test_a_turn_is_taken_back_from_a_store_of_version_1(home, tmp_path):
    program("git")
    (work := tmp_path / "app").mkdir()
    (work / "notes.txt").write_text("two\n")
    (work / "new.txt").write_text("new\n")
    with tarfile.open(SAMPLE / "store.tar.gz") as store:
        store.extractall(home / "checkpoints" / hashlib.sha256(os.fsencode(work)).hexdigest()[:24], filter="data")
    (log := tmp_path / "events.jsonl").write_text(
        (SAMPLE / "events.jsonl").read_text().replace("/sample/app", str(work))
    )

    for words in (["import", log], ["rewind", "sample", "0", "--files"]):
        subprocess.run([DSH, "sessions", *words], cwd=work, stdin=subprocess.DEVNULL, check=True)
    assert {file.name: file.read_text() for file in work.iterdir()} == {"notes.txt": "one\n", "old.txt": "gone\n"}
