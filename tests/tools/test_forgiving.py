"""Tools do what was plainly meant, and never leave a file that its project cannot read."""

import base64
import io
import json
import random
import subprocess

import pytest

from tests.support.parts import program
from tests.tools.test_search import engine  # noqa: F401
from tests.tools.test_web import LOOPBACK, serve, web


@pytest.mark.parametrize(
    "before",
    [b"# caf\xe9\nx = 2\n", b"# coding: latin-1\nx = 2\n", b'<?xml version="1.0" encoding="ISO-8859-1"?>\nx = 2\n'],
)
async def test_encodings_are_never_mixed_or_converted(bench, before):
    (file := bench.cwd / "f").write_bytes(before)
    await bench.ok("read", file_path="f")
    assert "encoding" in await bench.error("edit", file_path="f", old_string="x = 2", new_string="x = 2  # größe")
    assert "encoding" in await bench.error("write", file_path="f", content=before.decode("latin-1") + "ö")
    await bench.ok("edit", file_path="f", old_string="x = 2", new_string="x = 3")
    assert file.read_bytes() == before.replace(b"= 2", b"= 3")


@pytest.mark.parametrize(
    ("before", "old", "new"),
    [
        (b"# coding: latin-1\n# caf\xe9\n", "latin-1", "utf-8"),
        (b"# coding: latin-1\n# caf\xe9\n", "# coding: latin-1\n", ""),
        (b'<meta charset="utf-8">caf\xc3\xa9\n', "utf-8", "windows-1252"),
        ("表示".encode("utf-16"), "h", "x"),
    ],
)
async def test_an_edit_in_ascii_cannot_spoil_the_encoding_either(bench, before, old, new):
    (file := bench.cwd / "f").write_bytes(before)
    assert "with bash" in await bench.error("edit", file_path="f", old_string=old, new_string=new)
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("before", "old", "new"),
    [
        (b"# coding: utf-8\n# caf\xe9\n", "utf-8", "latin-1"),
        (b"# coding: latin-1\n# caf\xc3\xa9\n", "latin-1", "utf-8"),
        (b"# Encoding: base64\ncafe\n", "cafe", "café"),
    ],
)
async def test_a_wrong_declaration_can_be_mended_and_a_heading_is_none(bench, before, old, new):
    (file := bench.cwd / "f").write_bytes(before)
    await bench.ok("edit", file_path="f", old_string=old, new_string=new)
    assert file.read_bytes() == before.replace(old.encode(), new.encode())


@pytest.mark.parametrize(
    ("there", "typed"),
    [("\treturn 1\n", "    return 1"), ("a  \nb\n", "a\nb"), ("it\u2019s\u00a0x\n", "it's x"), ("e\u0301\n", "\u00e9")],
)
async def test_an_edit_that_misses_by_what_cannot_be_seen_is_shown_the_text(bench, there, typed):
    (file := bench.cwd / "f").write_bytes(f"top\n\n{there}\nfoot\n".encode())
    assert (await bench.error("edit", file_path="f", old_string=typed, new_string="z")).endswith("line 3. Read it.")
    await bench.ok("read", file_path="f")
    quoted = (await bench.error("edit", file_path="f", old_string=typed, new_string="z")).partition("line 3: ")[2]
    await bench.ok("edit", file_path="f", old_string=json.loads(quoted), new_string="z\n")
    assert file.read_text() == "top\n\nz\n\nfoot\n"


async def test_arguments_encoded_twice_or_left_blank_are_understood(bench):
    assert (await bench("bash", json.dumps(json.dumps({"command": "echo a"})))).text == "a"
    assert await bench.ok("bash", command="echo a", timeoutMs="", run_in_background="null") == "a"
    assert await bench.ok("write", file_path="null", content="") == "Created null."
    assert "valid list" in await bench.error("todo_write", todos="")


async def test_a_miswritten_path_makes_no_file(bench):
    for path in ("a\n", " src/a", '"a"', "src\\a", f"file://{bench.cwd}/a", "${TMPDIR:-/tmp}/a", "$(pwd)/a", "src/"):
        assert "plain path" in await bench.error("write", file_path=path, content="")
    assert not list(bench.cwd.iterdir())


async def test_a_path_that_was_dressed_for_somewhere_else_is_named(bench):
    (bench.cwd / "src").mkdir()
    (bench.cwd / "src/a b").touch()
    for path in ("src/a b\n", '"src/a b"', "@src/a b", "src/a\\ b", "src\\a b", "src/a%20b", "src/a b:2:7", "src/A B"):
        assert "Did you mean src/a b?" in await bench.error("read", file_path=path)


async def test_json_inside_a_string_is_taken_where_text_is_not(bench):
    todos = [{"content": "[1]", "status": "pending"}]
    for given in (json.dumps(todos), [json.dumps(todos[0])], json.dumps([json.dumps(todos[0])])):
        assert (await bench("todo_write", todos=given)).meta == {"todos": todos}
    assert "valid list" in await bench.error("todo_write", todos="[broken")
    await bench.ok("write", file_path="f", content="[1]")
    assert (bench.cwd / "f").read_text() == "[1]"


@pytest.mark.parametrize(
    ("real", "typed"), [("9.15\u202fAM.txt", "9.15 AM.txt"), ("cafe\u0301/it\u2019s", "caf\u00e9/it's")]
)
async def test_a_single_look_alike_is_used_and_rules_see_it(bench, real, typed):
    (file := bench.cwd / real).parent.mkdir(exist_ok=True)
    file.write_text("one")
    assert "1: one" in await bench.ok("read", file_path=typed)
    await bench.ok("edit", file_path=typed, old_string="one", new_string="two")
    assert file.read_text() == "two"
    await bench.update("approval", config={"deny": [f"read({real})"]})
    assert "deny rule" in await bench.error("read", file_path=typed)


async def test_the_exact_name_wins_and_two_look_alikes_are_named(bench):
    for space in "\u202f\u00a0":
        (bench.cwd / f"a{space}b").write_text("alike")
    assert r"'a\xa0b', 'a\u202fb'" in await bench.error("read", file_path="a b")
    (bench.cwd / "a b").write_text("exact")
    assert "exact" in await bench.ok("read", file_path="a b")


async def test_a_miscopied_path_is_mended_to_read_and_named_to_write(bench):
    (bench.cwd / "a.txt").write_text("here")
    slip = f"{bench.cwd.parent}x/work/a.txt"
    assert "1: here" in await bench.ok("read", file_path=slip)
    assert "Did you mean a.txt?" in await bench.error("write", file_path=slip, content="")
    assert "Did you mean a.txt?" in await bench.error("read", file_path="/absent/a.txt")


async def test_tmpdir_means_what_it_does_in_a_command(bench):
    await bench.ok("write", file_path="$TMPDIR/b.py", content="b")
    assert await bench.ok("bash", command="cat b.py", workdir="${TMPDIR}") == "b"
    assert "not expanded" in await bench.error("write", file_path="$OTHER/c", content="")
    await bench.ok("write", file_path="$slug.tsx", content="")
    assert [file.name for file in bench.cwd.iterdir()] == ["$slug.tsx"]


async def test_an_edit_goes_through_after_a_formatter_but_vouches_for_nothing_else(bench):
    (file := bench.cwd / "f").write_text("a=1\nb=2\n")
    await bench.ok("read", file_path="f")
    file.write_text("a = 1\nb=2\n")
    assert "have changed" in await bench.ok("edit", file_path="f", old_string="b=2", new_string="b=3")
    assert "has changed" in await bench.error("edit", file_path="f", old_string="a=1", new_string="a=2")
    assert "has changed" in await bench.error("write", file_path="f", content="")
    assert file.read_text() == "a = 1\nb=3\n"


async def test_git_can_apply_the_diff_of_a_large_change(bench):
    dice, file = random.Random(1), bench.cwd / "f"
    for _ in range(10):
        lines = [f"{dice.randrange(30)}\n" for _ in range(400)]
        after = "".join(dice.choice([line] * 12 + ["", "new\n", line * 2]) for line in lines)
        file.write_text("".join(lines))
        await bench.ok("read", file_path="f")
        diff = (await bench("write", file_path="f", content=after)).meta["diff"]
        file.write_text("".join(lines))
        subprocess.run([program("git"), "apply"], input=diff, text=True, cwd=bench.cwd, check=True)
        assert file.read_text() == after


async def test_grep_gives_context_and_searches_long_lines(bench, engine):  # noqa: F811
    (bench.cwd / "f").write_text("a\nb\nhit\nc\nhit\nd\ne\n")
    result = await bench("grep", pattern="hit", context=1)
    assert result.text == "f-2- b\nf:3: hit\nf-4- c\nf:5: hit\nf-6- d"
    assert result.value == {"matches": [{"path": "f", "line": n, "text": "hit"} for n in (3, 5)], "truncated": False}
    (bench.cwd / "f").write_text("z" * ((1 << 20) - 1) + "hit\nhit\n")
    assert [match["line"] for match in (await bench("grep", pattern="hit")).value["matches"]] == [1, 2]


async def test_results_are_also_plain_data(bench):
    (bench.cwd / "src").mkdir()
    (bench.cwd / "src/a").write_text("one\ntwo")
    page = {"path": "src/a", "text": "one\n", "total_lines": 2, "next_offset": 2}
    assert (await bench("read", file_path="src/a", limit=1)).value == page
    assert (await bench("glob", pattern="a", path="src")).value["paths"] == ["src/a"]
    assert (await bench("bash", command="echo a; exit 2")).value == {"output": "a\n", "exit_code": 2, "job_id": None}


async def test_a_program_that_reads_a_file_gets_all_of_it(bench):
    text = "z" * 3000 + "\n" + "a line that is long enough to pass the spill limit\n" * 2500 + "end"
    (bench.cwd / "f").write_text(text)
    result = await bench("read", file_path="f")
    assert "More follows" in result.text
    assert result.value == {"path": "f", "text": text, "total_lines": 2502, "next_offset": None}
    assert (await bench("read", file_path="f", offset=2502, limit=5)).value["text"] == "end"


@pytest.mark.parametrize(
    ("command", "leaves"),
    [
        ("cat > f <<'E'\nit's\nE\nsleep 300 &", True),
        ("sh <<E &\nsleep 300\nE", True),
        ("cat > f <<E\na & b\nE", False),
        ("echo $((1 & 2))  # this & that", False),
    ],
)
async def test_only_a_real_ampersand_gets_the_note(bench, command, leaves):
    assert ("use run_in_background" in await bench.ok("bash", command=command)) == leaves


async def test_a_commands_colours_go_and_what_it_left_behind_is_named(bench):
    dressed = r"printf '\e[1;31m\e[Kred\e(B\e[m & \e]8;;file:///a\alink\e]8;;\a' 2>&1 && true"
    assert await bench.ok("bash", command=dressed) == "red & link"
    assert "use run_in_background" in await bench.ok("bash", command="nohup sleep 300 >/dev/null &")


async def test_a_command_that_outlasts_the_default_limit_becomes_a_job(bench):
    await bench.update("bash-sandbox", config={"timeoutMs": 50})
    result = await bench("bash", command="until [ -e go ]; do sleep 0.01; done; echo finished")
    assert not result.is_error and "now as job bash-1" in result.text
    (bench.cwd / "go").touch()
    assert await bench.ok("job_output", job_id="bash-1", wait=True) == "finished\n[exit code: 0]"
    await bench.update("tool-bash", config={"promoteOnTimeout": False})
    assert "timed out after 50 ms" in await bench.error("bash", command="sleep 300")


async def test_the_working_directory_moves_and_the_sandbox_and_rules_do_not(bench):
    await bench.add("cd", "tool-working-directory")
    await bench.update("approval", config={"deny": ["write(sub/locked)"]})
    (sub := bench.cwd / "sub").mkdir()
    assert await bench.ok("working_directory", cd="sub") == await bench.ok("bash", command="pwd") == str(sub)
    assert await bench.ok("write", file_path="a", content="") == "Created a." and (sub / "a").exists()
    assert "deny rule" in await bench.error("write", file_path="locked", content="")
    await bench.ok("working_directory", cd="../..")
    assert "does not allow" in await bench.error("write", file_path="b", content="")


async def test_a_large_image_is_scaled_down(bench):
    from PIL import Image

    Image.frombytes("RGB", (1300, 1100), random.Random(1).randbytes(1300 * 1100 * 3)).save(
        bench.cwd / "noise.png", compress_level=0
    )
    Image.new("L", (9000, 90)).save(bench.cwd / "wide.png")
    for name, size in (("noise.png", (1300, 1100)), ("wide.png", (8000, 80))):
        image = (await bench("read_image", file_path=name)).content[1]
        data = base64.b64decode(image.data)
        assert (Image.open(io.BytesIO(data)).size, len(data) <= 3_750_000) == (size, True)


async def test_sixteen_bits_of_grey_stay_grey(bench):
    from PIL import Image

    Image.frombytes("I;16", (9000, 90), b"\x80\x80" * 9000 * 90).save(bench.cwd / "scan.png")
    image = (await bench("read_image", file_path="scan.png")).content[1]
    assert Image.open(io.BytesIO(base64.b64decode(image.data))).getpixel((0, 0)) == pytest.approx((128,) * 3, abs=2)


async def test_a_page_keeps_its_nesting_numbers_and_alt_text(bench):
    await bench.update("tool-web", config=LOOPBACK)
    page = '<meta name="a" content="b"><ol><li>a<ul><li>b</ul><li><img alt="cat" src="c.png"></ol>'
    async with serve(lambda request: web.Response(text=page, content_type="text/html")) as (url, _):
        assert (await bench("web_fetch", url=url)).value["text"] == f"1. a\n   - b\n2. ![cat]({url}/c.png)"
