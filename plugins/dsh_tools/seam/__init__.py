"""The tool seam: tools as contributions, and the pipeline that runs a model's calls."""

from .calls import (
    EXECUTE,
    OFFER,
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
from .escapes import without_escapes
from .events import INNER_CALL, INNER_RESULT
from .functions import Deps, add_tool, make_tool
from .jobs import JOBS, Job, Jobs
from .refusals import sandbox_notes
from .services import IMAGES, SPILL, TOOLS_MODE, WEB_SEARCH, Images, SearchHit, Spill, ToolsMode, WebSearch
from .threads import in_thread

# isort: split
# These are shared among dsh's own packages. They are not public, and may change.
from .calls import unknown_tool as unknown_tool

__all__ = [
    "EXECUTE",
    "IMAGES",
    "INNER_CALL",
    "INNER_RESULT",
    "JOBS",
    "OFFER",
    "PIPELINE",
    "POST_EXECUTE",
    "PRE_EXECUTE",
    "SPILL",
    "TOOLS",
    "TOOLS_MODE",
    "WEB_SEARCH",
    "Caller",
    "Deps",
    "Images",
    "Invocation",
    "Job",
    "Jobs",
    "Pipeline",
    "SearchHit",
    "Spill",
    "Tool",
    "ToolError",
    "ToolResult",
    "ToolsMode",
    "WebSearch",
    "add_tool",
    "in_thread",
    "make_tool",
    "offered_tools",
    "sandbox_notes",
    "without_escapes",
]
