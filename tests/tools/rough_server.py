"""A quick, ill-mannered MCP server: it prints a banner, pages its list, and dies of any method it does not know."""

import json
import os
import subprocess
import sys

print("Starting up...", flush=True)
if len(sys.argv) > 1:
    subprocess.Popen(["sleep", sys.argv[1]], stdin=subprocess.DEVNULL)  # it holds our output open

for line in sys.stdin:
    message = json.loads(line)
    method, params = message["method"], message.get("params", {})
    if "id" not in message or params.get("name") == "hang":
        continue
    if method == "initialize":
        result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}}
    elif method == "tools/list" and "cursor" not in params:
        result = {"tools": [{"name": "about"}], "nextCursor": "2"}
    elif method == "tools/list":
        result = {"tools": [{"name": "die"}, {"name": "hang"}]}
    elif params.get("name") == "about":
        result = {"content": [], "structuredContent": {"pid": os.getpid(), "env": dict(os.environ)}}
    else:
        sys.exit(f"Cannot go on with {os.environ.get('TOKEN')}.")
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
