"""The least that an MCP server can do, so that a benchmark measures its client."""

import json
import sys

TOOL = {
    "name": "echo",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}},
    "annotations": {"readOnlyHint": True},
}

for line in sys.stdin:
    match request := json.loads(line):
        case {"method": "tools/call", "params": {"arguments": {"text": text}}}:
            reply = {"result": {"content": [{"type": "text", "text": text}]}}
        case {"method": "tools/list"}:
            reply = {"result": {"tools": [TOOL]}}
        case {"method": "initialize", "params": {"protocolVersion": version}}:
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}}
            reply = {"result": {"protocolVersion": version, **about}}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
