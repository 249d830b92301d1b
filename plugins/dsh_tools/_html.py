"""A web page as light Markdown: headings, lists, links, code and table rows."""

import re
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urljoin

_UNSEEN = {"script", "style", "noscript", "template", "svg", "iframe"}
_BLOCKS = "title p div section article header footer nav main aside ul ol dl table blockquote form hr figure"
_MARKS = {
    **dict.fromkeys(_BLOCKS.split(), ("\n\n", "\n\n")),
    **dict.fromkeys(("br", "tr", "dt", "dd"), ("\n", "")),
    **dict.fromkeys(("td", "th"), ("", " | ")),
    **{f"h{level}": (f"\n\n{'#' * level} ", "\n\n") for level in range(1, 7)},
    "li": ("\n- ", ""),
    "code": ("`", "`"),
}


def to_text(html: str, url: str) -> str:
    reader = _Reader(url)
    reader.feed(html)
    reader.close()
    reader.flush()
    return "\n\n".join(filter(None, reader.blocks))


class _Reader(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.blocks: list[str] = []
        self._url = url
        self._parts: list[str] = []
        self._unseen = self._link = ""
        self._in_pre = False

    def flush(self) -> None:
        text, self._parts = "".join(self._parts), []
        if self._in_pre:
            self.blocks.append("```\n" + text.strip("\r\n") + "\n```")
        else:
            text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
            self.blocks.append(re.sub(r"\n{3,}", "\n\n", text).strip())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._unseen or tag in _UNSEEN:
            self._unseen = self._unseen or tag
        elif tag == "pre":
            self.flush()
            self._in_pre = True
        elif self._in_pre:
            self._parts.append("\n" * (tag == "br"))
        elif tag == "a" and (href := dict(attrs).get("href")) and not href.startswith(("#", "javascript:", "data:")):
            with suppress(ValueError):
                self._link = urljoin(self._url, href)
                self._parts.append("[")
        elif tag in _MARKS:
            self._parts.append(_MARKS[tag][0])

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            self._unseen = "" if tag == self._unseen else self._unseen
        elif tag == "pre":
            self.flush()
            self._in_pre = False
        elif tag == "a" and self._link:
            self._parts.append(f"]({self._link})")
            self._link = ""
        elif tag in _MARKS and not self._in_pre:
            self._parts.append(_MARKS[tag][1])

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self._parts.append(data if self._in_pre else data.replace("\n", " "))
