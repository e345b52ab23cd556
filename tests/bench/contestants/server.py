"""The least that an MCP server can do, so that a benchmark measures its client."""

import json
import sys
import threading
from functools import cache

SIZE = 10_000_000
ARGUMENTS = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = [
    {"name": name, "inputSchema": ARGUMENTS, "annotations": {"readOnlyHint": True}}
    for name in ("echo", "sleep", "text", "rows")
]
writing = threading.Lock()


@cache
def large(name):
    if name == "text":
        return json.dumps({"content": [{"type": "text", "text": "some words " * (SIZE // 11)}]})
    row = {"name": "a customer's name", "total": 12.5, "paid": True, "tags": ["new", "eu"]}
    rows = [{"id": number, **row} for number in range(SIZE // 97)]
    return json.dumps({"content": [], "structuredContent": {"rows": rows}})


def answer(request, body, key="result"):
    with writing:
        print(f'{{"jsonrpc":"2.0","id":{json.dumps(request["id"])},"{key}":{body}}}', flush=True)


for line in sys.stdin:
    match request := json.loads(line):
        case {"method": "tools/call", "params": {"name": "text" | "rows" as name}}:
            answer(request, large(name))
        case {"method": "tools/call", "params": {"name": name, "arguments": {"text": text}}}:
            body = json.dumps({"content": [{"type": "text", "text": text}]})
            if name == "sleep":
                threading.Timer(0.1, answer, [request, body]).start()
            else:
                answer(request, body)
        case {"method": "tools/list"}:
            answer(request, json.dumps({"tools": TOOLS}))
        case {"method": "initialize", "params": {"protocolVersion": version}}:
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
            answer(request, json.dumps({"protocolVersion": version, **about}))
        case {"id": _}:
            answer(request, '{"code": -32601, "message": "Method not found"}', "error")
