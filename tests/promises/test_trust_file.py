"""A `trust.json` of version 1 is honoured by every later release."""

import json

from dsh_core import Tree
from dsh_setup.seam import PROJECTS

CONTENT = {"mcpServers": {"s": {"command": "serve"}}}
DIGEST = "1b4be1a5bf1fff8321a7f8642d79ca8554f02544bb9eddab10befba6187e12ec"


async def test_a_stored_answer_still_counts(home, tmp_path):
    file = tmp_path / ".mcp.json"
    home.mkdir(parents=True, exist_ok=True)
    (home / "trust.json").write_text(json.dumps({"version": 1, "files": {str(file): DIGEST}}))
    async with Tree.open([{"id": "trust", "name": "project-trust"}]) as tree:
        with tree.lease() as gen:
            assert await gen[PROJECTS].trusted(file, ["MCP server s: serve"], CONTENT, None)
            assert not await gen[PROJECTS].trusted(file, ["MCP server s: serve"], {**CONTENT, "more": 1}, None)
