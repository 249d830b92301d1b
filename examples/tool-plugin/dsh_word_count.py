"""A third party's tool. It needs nothing but `dsh_core` and the tool seam."""

import re
from collections import Counter
from typing import Annotated

from pydantic import BaseModel, Field

from dsh_core import Context, plugin
from dsh_tools.seam import Invocation, ToolError, add_tool


class Config(BaseModel):
    ignore: list[str] = Field(default=[], description="Words not to count")


@plugin(config=Config)
def words(ctx: Context, config: Config) -> None:
    """Gives the model a `word_count` tool."""
    ignored = {word.casefold() for word in config.ignore}

    def word_count(call: Invocation, file_path: str, top: Annotated[int, "How many to list"] = 5) -> dict[str, object]:
        """Count the words in a text file, and list the commonest."""
        file = call.policy().for_reading(call.path(file_path))
        if not file.is_file():
            raise ToolError(f"{file_path} is not a file.")
        found = re.findall(r"\w+", file.read_text("utf-8-sig", "replace").casefold())
        counts = Counter(word for word in found if word not in ignored)
        return {"words": counts.total(), "commonest": dict(counts.most_common(top))}

    add_tool(ctx, word_count, kind="read", parallel=True, subject="file_path")
