"""Streamed Markdown: the same words whatever the chunks, and a bounded part left to draw again."""

import random
import re

import pytest

from dsh_apps.chat.markdown import Stream

WIDTH = 60
SAMPLE = """\
# Title

Some **bold** text with List<T> and `code`.
A second line.

1. one
1. two
   - inner

```python
def f():

    return 1
```
| a | b |
|---|---|
| 1 | 2 |

> quoted

[1]: http://example.com
"""


def bare(rows):
    return [re.sub(r"\x1b\[[\d;]*m", "", row) for row in rows]


def streamed(text, sizes):
    """The rows printed, and the most words that were ever held back."""
    stream, rows, at, held, shown = Stream(), [], 0, 0, 0
    while at < len(text):
        stream.add(text[at : (at := at + next(sizes))])
        rows += (new := bare(stream.take(WIDTH)))
        shown += len(numbered("\n".join(new)))
        held = max(held, len(numbered(text[:at])) - shown)
    return rows + bare(stream.take(WIDTH, end=True)), held


def numbered(text):
    return re.findall(r"w\d+", text)


def chunks(seed, most):
    choose = random.Random(seed)
    return iter(lambda: choose.randint(1, most), None)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_how_it_arrives_does_not_change_what_is_printed(seed, newline):
    rows, _ = streamed(SAMPLE.replace("\n", newline), chunks(seed, 1 + 8 * seed))

    assert rows == streamed(SAMPLE, iter([len(SAMPLE)]))[0]
    assert rows[:5] == ["", "Title", "", "Some bold text with List<T> and code.", "A second line."]
    assert "\ndef f():\n\n    return 1\n" in "\n".join(rows)
    assert rows[-1] == "[1]: http://example.com"


@pytest.mark.parametrize(
    ("head", "piece", "count", "most"),
    [
        ("", "w{}\n\n", 300, 10),
        ("", "w{}\n", 300, 40),
        ("", "w{} ", 2500, 900),
        ("", "- w{}\n", 300, 40),
        ("", "> w{}\n", 300, 40),
        ("```python\n", "    w{}\n", 300, 60),
        ("- a\n", "  - w{}\n", 500, 160),
        ("| a |\n|---|\n", "| w{} |\n", 500, 160),
    ],
    ids=["paragraphs", "lines", "one line", "list", "quote", "code", "inner list", "table"],
)
def test_a_long_block_is_printed_as_it_comes_and_each_word_once(head, piece, count, most):
    text = head + "".join(piece.format(n) for n in range(count))

    rows, held = streamed(text, chunks(1, 60))

    assert numbered("\n".join(rows)) == numbered(text)
    assert held <= most


def test_long_code_keeps_its_every_line():
    code = "".join(f"def f{n}():\n    # *{n}*\n\n    return {n}\n\n\n" for n in range(30)) + "end"

    rows, _ = streamed(f"```python\n{code}\n```\n\n**After**", chunks(2, 20))

    assert "\n".join(rows) == f"\n{code}\n\nAfter"


@pytest.mark.parametrize(
    "form", ["```sh\n{}\n```", "    {}", "- a\n  ```\n  {}\n  ```", "| a |\n|---|\n| {} |", "# {}", "> {}"]
)
def test_nothing_wider_than_the_terminal_is_cut_short(form):
    line = "x" * 2 * WIDTH

    rows, _ = streamed(form.format(line), chunks(0, 20))

    assert "".join(rows).count("x") == len(line)
    assert (line in rows) == form.startswith("```")  # the terminal wraps it, so it can be copied as one line


def test_a_long_list_keeps_counting():
    rows, _ = streamed("1. item\n" * 50, chunks(3, 20))

    assert [int(row.split()[0]) for row in rows[1:]] == list(range(1, 51))


def test_the_open_block_shows_before_it_ends():
    stream = Stream()
    stream.add("Done.\n\nHalf a **sentence**")

    assert bare(stream.take(WIDTH) + stream.preview(WIDTH)) == ["", "Done.", "", "Half a sentence"]


def test_markdown_cannot_spell_a_control_code():
    rows, _ = streamed("\x1b[2J &#27;[2J <http://a/%1b[2J> `\x9b2J`\n\n```\n\x1b]0;x\x07\n```", chunks(0, 3))

    assert "".join(rows).isprintable()
    assert rows[-1] == r"\x1b]0;x\x07"


def test_what_reorders_a_line_is_spelled_out_and_ordinary_writing_is_not():
    ordinary = "مرحبا\u200f שלום\u200e می\u200cخواهم 👩\u200d💻"

    rows, _ = streamed(f"{ordinary}\n\n`rm \u202egol.a` &#x2067;x", chunks(0, 5))

    assert rows[1:] == [ordinary, "", "rm \\u202egol.a \\u2067x"]
