"""The tool seam: tools as contributions, and the pipeline that runs a model's calls."""

from .calls import (
    EXECUTE,
    OFFER,
    OVERRIDES,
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
    offered_tools,
)
from .functions import add_tool, make_tool
from .jobs import JOBS, Job, Jobs
from .refusals import sandbox_notes
from .services import SPILL, WEB_SEARCH, SearchHit, Spill, WebSearch
from .threads import in_thread

__all__ = [
    "EXECUTE",
    "JOBS",
    "OFFER",
    "OVERRIDES",
    "PIPELINE",
    "POST_EXECUTE",
    "PRE_EXECUTE",
    "SPILL",
    "TOOLS",
    "WEB_SEARCH",
    "Caller",
    "Invocation",
    "Job",
    "Jobs",
    "Pipeline",
    "SearchHit",
    "Spill",
    "Tool",
    "ToolError",
    "ToolResult",
    "WebSearch",
    "add_tool",
    "in_thread",
    "make_tool",
    "offered_tools",
    "sandbox_notes",
]
