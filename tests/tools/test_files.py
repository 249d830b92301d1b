import base64
import os
import random
import resource
import subprocess

import pytest

from dsh_core import plugin
from dsh_credentials.seam import SECRETS, Secrets
from dsh_llm.seam import Image
from tests.support.parts import program

BOM = b"\xef\xbb\xbf"
PNG = base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==")


@pytest.fixture
def file(bench):
    return bench.cwd / "f"


async def read(bench, **arguments):
    text = await bench.ok("read", file_path="f", **arguments)
    return text.removeprefix(f"<path>{bench.cwd}/f</path>\n<type>file</type>\n<content>\n").removesuffix("\n</content>")


@pytest.mark.parametrize("data", [b"a\n\nb\xe2\x80\xa8c\n", BOM + b"a\r\n\r\nb\xe2\x80\xa8c"])
async def test_a_file_reads_the_same_however_it_was_saved(bench, file, data):
    file.write_bytes(data)
    assert await read(bench) == "1: a\n2: \n3: b\u2028c"


async def test_ranges(bench, file):
    file.touch()
    assert await read(bench) == "(empty file)"
    file.write_text("a\nb\nc\n")
    assert await read(bench, offset=2, limit=1) == "2: b\n\n(More follows, 3 lines in all. Continue with offset=3.)"
    assert await read(bench, offset=2, limit=2) == "2: b\n3: c"
    assert "has 3 lines" in await bench.error("read", file_path="f", offset=4)


async def test_huge_lines_and_files_are_paged_and_not_spilled(bench, file):
    file.write_bytes(b"z" * 17_000_000 + b"\n" + (b"y" * 999 + b"\n") * 100)
    lines = (await read(bench)).split("\n")
    assert lines[0] == f"1: {'z' * 2000} [cut; the line has 17000001 bytes]"
    assert lines[1:-2] == [f"{n}: {'y' * 999}" for n in range(2, len(lines) - 1)]
    assert lines[-1] == f"(More follows. Continue with offset={len(lines) - 1}.)"
    assert "over 16 MiB" in await bench.error("edit", file_path="f", old_string="y", new_string="x")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (os.mkfifo, "not a regular file"),
        (os.mkdir, "is a folder"),
        (lambda file: file.symlink_to(file), "not a usable path|symbolic links|not a regular file"),
        (lambda file: file.write_bytes(PNG), "Use read_image"),
        (lambda file: file.write_text("hi", "utf-16"), "UTF-16"),
        (lambda file: None, "f: No such file"),
    ],
)
async def test_what_is_not_text_is_refused(bench, file, make, words):
    make(file)
    for tool, more in (("read", {}), ("edit", {"old_string": "a", "new_string": "b"})):
        text = await bench.error(tool, file_path="f", **more)
        assert any(word in text for word in words.split("|")), text


async def test_images_are_known_by_their_content(bench, file):
    file.write_bytes(PNG)
    assert (await bench("read_image", file_path="f")).content[1] == Image("image/png", base64.b64encode(PNG).decode())
    file.write_bytes(PNG + bytes(4_000_000))
    assert "smaller copy" in await bench.error("read_image", file_path="f")
    file.write_text("words")
    assert "not a PNG" in await bench.error("read_image", file_path="f")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (BOM + b"one\r\ntwo\r\nthree", "one\ntwo", "one\n2\ntwo", BOM + b"one\r\n2\r\ntwo\r\nthree"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\nb\n", "a\r\nb", "a\r\nc", b"a\nc\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "a\nnew\nb\nC\n", b"a\r\nnew\r\nb\nC\r\nd\n"),
        (b"caf\xe9\rx\n\xff", "x", "y", b"caf\xe9\ry\n\xff"),
        (b"a.b axb", "a.b", r"\1\g<0>", rb"\1\g<0> axb"),
    ],
)
async def test_an_edit_changes_nothing_else(bench, file, before, old, new, after):
    file.write_bytes(before)
    file.chmod(0o751)
    await bench.ok("edit", file_path="f", old_string=old, new_string=new)
    assert (file.read_bytes(), file.stat().st_mode & 0o7777, os.listdir(bench.cwd)) == (after, 0o751, ["f"])


async def test_an_edit_must_be_unambiguous(bench, file):
    file.write_text("x\nyyy\nx\n")
    assert "lines 1 and 3" in await bench.error("edit", file_path="f", old_string="x", new_string="z")
    assert "more than once" in await bench.error("edit", file_path="f", old_string="yy", new_string="z")
    assert "not in the file" in await bench.error("edit", file_path="f", old_string="q", new_string="z")
    assert "2 places" in await bench.ok("edit", file_path="f", old_string="x", new_string="z", replace_all=True)
    assert file.read_text() == "z\nyyy\nz\n"


async def test_a_diff_that_is_cut_still_counts_every_line(bench, file):
    file.write_text("".join(f"same\n{number} old\n" for number in range(5000)))
    result = await bench("edit", file_path="f", old_string="old", new_string="new\nmore", replace_all=True)
    assert result.meta["diff"].endswith("In all: +10000 -5000\n")


async def test_write_makes_folders_and_reports_a_diff(bench):
    result = await bench("write", file_path="a/b/c", content="x\n")
    assert result.meta == {"path": "a/b/c", "diff": "--- /dev/null\n+++ b/a/b/c\n@@ -0,0 +1 @@\n+x\n"}
    assert (bench.cwd / "a/b/c").read_text() == "x\n"


async def test_write_keeps_the_style_and_the_link(bench, file):
    (real := bench.cwd / "real").write_bytes(BOM + b"a\r\n")
    file.symlink_to(real)
    assert "have not read it" in await bench.error("write", file_path="f", content="b\nc\n")
    await read(bench)
    await bench.ok("write", file_path="f", content="b\nc\n")
    assert file.is_symlink() and real.read_bytes() == BOM + b"b\r\nc\r\n"


async def test_write_will_not_lose_bytes_that_could_not_be_shown(bench, file):
    file.write_bytes(b"caf\xe9")
    assert await read(bench) == "1: caf\ufffd"
    assert "not UTF-8" in await bench.error("write", file_path="f", content="caf\ufffd!")


async def test_a_file_changed_since_it_was_read_is_refused(bench, file):
    file.write_text("one")
    await read(bench)
    times = file.stat()
    file.write_text("ono")
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    await bench.update("tool-fs", disabled=True)
    await bench.update("tool-fs", disabled=False)
    assert "has changed" in await bench.error("write", file_path="f", content="x")
    assert "has changed" in await bench.error("edit", file_path="f", old_string="o", new_string="x", replace_all=True)
    await read(bench)
    await bench.ok("edit", file_path="f", old_string="n", new_string="x")
    await bench.ok("edit", file_path="f", old_string="x", new_string="y")
    assert file.read_text() == "oyo"


async def test_a_write_that_fails_half_way_leaves_the_old_file(bench, file):
    file.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8_000_000, limits[1]))
    try:
        text = await bench.error("edit", file_path="f", old_string="old", new_string="x" * 9_000_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in text
    assert (file.read_text(), os.listdir(bench.cwd)) == ("old", ["f"])


async def test_the_policy_holds_through_links_and_dots(bench, file):
    (secret := bench.cwd.parent / "secret").write_text("hunter2")
    await bench.add("key", plugin(lambda ctx: ctx.contribute(SECRETS, "key", Secrets(files=[secret])) and None))
    file.symlink_to(secret)
    (bench.cwd / "up").symlink_to(bench.cwd.parent)
    for tool in ("read", "read_image"):
        assert "credentials" in await bench.error(tool, file_path="f")
    for path in ("../new", "up/new", "absent/../../new"):
        assert "does not allow" in await bench.error("write", file_path=path, content="")
    assert not (bench.cwd.parent / "new").exists()


async def test_git_can_apply_every_diff(bench, file):
    dice = random.Random(5)
    for _ in range(25):
        lines = [f"{dice.choice('ab')}\n" for _ in range(dice.randrange(1, 40))]
        before, at = "".join(lines), dice.randrange(len(lines))
        lines[at : at + dice.randrange(3)] = [f"{dice.choice('abc')}\n" for _ in range(dice.randrange(3))]
        after = "".join(lines) + dice.choice(["", "", "end"])
        file.write_text(before)
        await read(bench)
        diff = (await bench("write", file_path="f", content=after)).meta["diff"]
        file.write_text(before)
        if diff:
            subprocess.run([program("git"), "apply"], input=diff, text=True, cwd=bench.cwd, check=True)
        assert file.read_text() == after
