"""What the built-in tools stand on. Each is a row that can be replaced."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from dsh_core import Generation, Service
from dsh_llm.seam import Image


class Spill(Protocol):
    """Keeps large results in files that tools can read."""

    @property
    def limit(self) -> int:
        """The most bytes of text that a result may hold."""

    def create(self) -> Path:
        """A new, empty file that the model's tools can read. Raises `OSError` if there can be none."""


class SearchHit(NamedTuple):
    """One result of a web search."""

    url: str
    title: str = ""
    snippet: str = ""


class WebSearch(Protocol):
    """A search engine."""

    async def search(self, query: str, gen: Generation) -> Sequence[SearchHit]:
        """The best pages first. Raises `ToolError`, saying what to do, if it cannot search."""


class Images(Protocol):
    """Makes images small enough to send."""

    @property
    def max_bytes(self) -> int:
        """The size of the largest file that `fit` takes."""

    def fit(self, data: bytes, name: str) -> Image:
        """The image in a file's bytes, scaled down if it is too large to send. It blocks, so use a worker thread.

        Raises `ToolError`, calling the file *name*, if it is no image or cannot be made to fit.
        """


class ToolsMode(NamedTuple):
    """How the model reaches its tools: by calling each one, or from code (`ptc`)."""

    name: Literal["native", "ptc"] = "native"
    max_parallel_sub_calls: int = 10


IMAGES = Service[Images]("images")
"""The service of the row `attachment-local`."""
TOOLS_MODE = Service[ToolsMode]("tools-mode")
"""How the row `tools` offers them: one by one, or as code mode."""
SPILL = Service[Spill]("spill")
"""The service of the row `spill-policy`."""
WEB_SEARCH = Service[WebSearch]("web-search")
"""The search engine. `web_search` is offered while a row provides it."""
