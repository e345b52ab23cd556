"""Runs a real client against a model that follows a script: `STEPS COMMAND...`.

STEPS is a JSON list of arguments for execute_code. The model waits for a cell that is parked.
Start this in a new network namespace. It prints what the model was sent, as JSON: `first`, the
first request that has tools, and `results`, each with its `text` and its number of `images`.
It makes the file $TOLD once it has read that a call waits for approval.
After the steps it makes, in one turn, the calls in $DIRECT_CALLS: a JSON list in which each has a
server, a tool and arguments. It makes them whether or not the client has offered those tools.
"""

import fcntl
import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8999
seen = {"first": None, "results": []}
direct_calls = json.loads(os.environ.pop("DIRECT_CALLS", "[]"))
SCRIPT = """
const result = await tools.mcp__hermes__execute_code(%s);
for (const block of result.content) block.type == "image" ? image(block) : text(block.text);
"""


def next_step(results):
    """The arguments of the next call, or None."""
    seen["results"] = max(seen["results"], results, key=len)
    parked = [re.search(r"status: running, cell: (\w+)", each["text"]) for each in results]
    if parked and parked[-1]:
        if "approval" in results[-1]["text"] and "TOLD" in os.environ:
            Path(os.environ["TOLD"]).touch()
        return {"wait": parked[-1][1]}
    return next(iter(json.loads(sys.argv[1])[parked.count(None) :]), None)


def take_direct_calls(spelling, offered):
    """The name and the arguments of each direct call. Only the first to ask gets any."""

    def plain(name):
        return re.sub(r"\W", "_", name)

    as_offered = {plain(name): name for name in offered}
    calls = [(plain(spelling % (server, tool)), given) for server, tool, given in direct_calls]
    direct_calls.clear()
    return [(as_offered.get(name, name), given) for name, given in calls]


def result_of(content):
    blocks = [{"text": content}] if isinstance(content, str) else content
    texts = [block["text"] for block in blocks if "text" in block]
    return {"text": "".join(texts), "images": sum("image" in b.get("type", "") for b in blocks)}


def names_in(body):
    tools = body.get("tools", [])
    inner = [each for tool in tools for each in tool.get("functionDeclarations", [tool])]
    return [tool.get("name", "") for tool in inner]


def anthropic(body):
    name = next((name for name in names_in(body) if name.endswith("execute_code")), None)
    blocks = [b for m in body["messages"] if isinstance(m["content"], list) for b in m["content"]]
    results = [result_of(block["content"]) for block in blocks if block["type"] == "tool_result"]
    arguments = next_step(results) if names_in(body) else None
    calls = [(name, arguments)] if name and arguments else []
    if names_in(body) and not calls:
        spelling = "%s_%s" if sys.argv[2] == "opencode" else "mcp__%s__%s"
        calls = take_direct_calls(spelling, names_in(body))
    parts = [
        (
            {"type": "tool_use", "id": f"toolu_{n}", "name": tool, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(given)},
        )
        for n, (tool, given) in enumerate(calls, len(results))
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": "done"})]
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"m{len(results)}", "type": "message", "role": "assistant", "model": "m"}
    message["content"] = []
    yield {"type": "message_start", "message": message | {"usage": usage}}
    for index, (block, delta) in enumerate(parts):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def openai(body):
    results = [result_of(each["output"]) for each in body["input"] if "output" in each]
    arguments, item = next_step(results), {"call_id": f"c{len(results)}"}
    if body["model"] == "made-up":
        item |= {"type": "function_call", "namespace": "mcp__hermes", "name": "execute_code"}
        item["arguments"] = json.dumps(arguments)
    else:  # Code mode.
        item |= {
            "type": "custom_tool_call",
            "name": "exec",
            "input": SCRIPT % json.dumps(arguments),
        }
    items = [item]
    if arguments is None or "mcp__hermes" not in json.dumps(body):
        items = [
            {"type": "function_call", "call_id": f"d{n}", "arguments": json.dumps(given)}
            | dict(zip(("namespace", "name"), name.rsplit("__", 1), strict=True))
            for n, (name, given) in enumerate(take_direct_calls("mcp__%s__%s", ()))
        ]
    text = {"type": "output_text", "text": "done"}
    yield {"type": "response.created", "response": {"id": "r"}}
    for item in items or [{"type": "message", "role": "assistant", "content": [text]}]:
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "r"}}


def gemini(body):
    name = next((name for name in names_in(body) if name.endswith("execute_code")), None)
    results = []
    for content in body["contents"]:
        for answer in (p["functionResponse"] for p in content["parts"] if "functionResponse" in p):
            text = "".join(map(str, answer["response"].values()))
            results.append({"text": text, "images": json.dumps(content).count('"inlineData"')})
    arguments = next_step(results) if names_in(body) else None
    calls = [(name, arguments)] if name and arguments else []
    if names_in(body) and not calls:
        calls = take_direct_calls("mcp_%s_%s", names_in(body))
    parts = [{"functionCall": {"name": tool, "args": given}} for tool, given in calls]
    parts = parts or [{"text": "done"}]
    yield {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}


APIS = {"/messages": anthropic, "/responses": openai, ":streamGenerateContent": gemini}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        self.send_response(200 if api else 404)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        if seen["first"] is None and (body.get("tools") or api is openai):
            seen["first"] = body
        for event in api(body) if api else ():
            kind = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{kind}data: {json.dumps(event)}\n\n".encode())


if __name__ == "__main__":
    with socket.socket() as any_socket:  # SIOCSIFFLAGS: the loopback starts out down.
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    subprocess.run(sys.argv[2:], stdin=subprocess.DEVNULL, stdout=sys.stderr, timeout=150)
    print(json.dumps(seen))
