"""What the built-in tools stand on. Each is a row that can be replaced."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from dsh_core import Generation, Service


class Spill(Protocol):
    @property
    def limit(self) -> int:
        """The most bytes of text that a result may hold."""

    def create(self) -> Path:
        """A new, empty file that the model's tools can read. Raises `OSError` if there can be none."""


class SearchHit(NamedTuple):
    url: str
    title: str = ""
    snippet: str = ""


class WebSearch(Protocol):
    async def search(self, query: str, gen: Generation) -> Sequence[SearchHit]:
        """The best pages first. Raises `ToolError`, saying what to do, if it cannot search."""


SPILL = Service[Spill]("spill")
WEB_SEARCH = Service[WebSearch]("web-search")
