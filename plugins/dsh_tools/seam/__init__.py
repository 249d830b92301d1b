"""The tool seam: tools as contributions, and the pipeline that runs a model's calls."""

from .calls import (
    EXECUTE,
    PIPELINE,
    POST_EXECUTE,
    PRE_EXECUTE,
    TOOLS,
    Caller,
    Invocation,
    Pipeline,
    Tool,
    ToolError,
    ToolResult,
)
from .functions import add_tool, make_tool
from .services import SPILL, WEB_SEARCH, SearchHit, Spill, WebSearch

__all__ = [
    "EXECUTE",
    "PIPELINE",
    "POST_EXECUTE",
    "PRE_EXECUTE",
    "SPILL",
    "TOOLS",
    "WEB_SEARCH",
    "Caller",
    "Invocation",
    "Pipeline",
    "SearchHit",
    "Spill",
    "Tool",
    "ToolError",
    "ToolResult",
    "WebSearch",
    "add_tool",
    "make_tool",
]
