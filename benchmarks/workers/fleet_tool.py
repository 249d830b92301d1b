"""That tool, as a row."""

from fleet_pages import look

from dsh_core import plugin
from dsh_tools.seam import add_tool


@plugin
def tool(ctx):
    add_tool(ctx, look)
