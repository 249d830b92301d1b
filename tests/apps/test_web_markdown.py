"""Markdown, as the page is sent it."""

import pytest

from dsh_apps.web._markdown import pieces


def outline(text):
    """As in `p(strong(a)b)`."""
    return "".join(")" if piece == 0 else piece if isinstance(piece, str) else f"{piece[0]}(" for piece in pieces(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**注意：**这个函数", "strong(注意：)这个函数"),
        ("これは**「重要」**です", "これはstrong(「重要」)です"),
        ("**스크립트(script)**는", "strong(스크립트(script))는"),
        ("用**`a`**和*（b）*。", "用strong(code(a))和em(（b）)。"),
        ("**一**，**二：**三", "strong(一)，strong(二：)三"),
        ("~~注意：~~这个", "s(注意：)这个"),
        (
            "见https://example.com/a。然后（https://example.com/维基）",
            "见a(https://example.com/a)。然后（a(https://example.com/维基)）",
        ),
        ("甲 * 乙 * 丙", "甲 * 乙 * 丙"),
        ("变量_名_字", "变量_名_字"),
        ("**a:**b", "**a:**b"),
    ],
)
def test_emphasis_and_links_need_no_space_in_scripts_that_have_none(text, expected):
    assert outline(text) == f"p({expected})"


@pytest.mark.parametrize("language", ["python", "console", "diff", "json", "absent", "", "../x"])
@pytest.mark.parametrize("code", ["\n\n$ a = '<b>' # c\n\t\n", "\ufeff+x\n", "x" * 600 + "\n"])
def test_colouring_never_changes_the_code(language, code):
    assert "".join(piece for piece in pieces(f"```{language}\n{code}```") if isinstance(piece, str)) == code
