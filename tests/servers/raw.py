"""An MCP server that writes its own JSON-RPC, so that it can misbehave.

With `http` or `sse` after FOLDER it prints a loopback port, and serves that in place of stdio.
`python raw.py FOLDER` reads FOLDER/state.json for every request and appends every message that it
gets to FOLDER/log.jsonl. A call echoes its tool and arguments, unless these arguments tell it to:

    set_state, announce   change the state, and announce that the listing changed
    sleep, wait_for       wait so many seconds, or until a file exists
    stderr, exit          write to stderr; exit with this status and no reply
    resumable             over HTTP, first give the call's stream an id from which to resume it
    reply, error, size    answer with this result, this JSON-RPC error, or this much text
    progress, rounds      report progress at these intervals; ask so often for the request again
    ask                   send the client this request, and answer with the client's reply
    line                  answer with this line, in which ID stands for the request's id;
                          or, for ODD, with the state's odd_line
"""

import contextvars
import json
import os
import queue
import signal
import sys
import threading
import time
from pathlib import Path

MODERN = "2026-07-28"
folder = Path(sys.argv[1])
TRANSPORT = sys.argv[2] if sys.argv[2:] else "stdio"
writing = threading.Lock()
subscriptions = []
replies = {}
sink = contextvars.ContextVar("sink", default=None)


def read_state():
    return json.loads((folder / "state.json").read_text())


def state():
    """A benchmark's is `fixed`, since reading 1,000 tools for each call would be all it timed."""
    return first_state if first_state.get("fixed") else read_state()


def set_state(changes):
    draft = folder / f"state.{threading.get_ident()}"
    draft.write_text(json.dumps(state() | changes))
    draft.replace(folder / "state.json")


def log(entry):
    with (folder / "log.jsonl").open("a") as file:
        file.write(json.dumps(entry) + "\n")


def write(line):
    data = line.encode(errors="surrogateescape")
    with writing:
        if sink.get():
            sink.get()(data)
        else:
            before, after = first_state.get("framing", ("", "\n"))
            sys.stdout.buffer.write(before.encode() + data + after.encode())
            sys.stdout.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}))


def answer(request, result):
    if state().get("era") == "modern":
        result = {"resultType": "complete", "ttlMs": 60_000, "cacheScope": "private", **result}
    send(id=request["id"], result=result)


def announce():
    method = "notifications/tools/list_changed"
    if state().get("era") != "modern":
        send(method=method)
    for meta in subscriptions:
        send(method=method, params={"_meta": meta})


def list_tools(request):
    now = state()
    if now.get("broken_listing"):
        send(id=request["id"], error={"code": -32603, "message": "listing is broken"})
        return
    if changes := now.get("change_while_listing"):
        set_state({"change_while_listing": None} | changes)
        announce()
    cursor = request.get("params", {}).get("cursor", "0")
    start = int(cursor or now["empty_cursor_means"])
    end = start + now.get("page_size", len(now["tools"]))
    page = {"tools": now["tools"][start:end]}
    if end < len(now["tools"]):
        page["nextCursor"] = "" if end == now.get("empty_cursor_means") else str(end)
    elif now.get("empty_cursor_means") == 0:
        page["nextCursor"] = ""
    elif now.get("repeat_cursor"):
        page["nextCursor"] = str(start)
    answer(request, page)


def ask(request, question):
    """Ask the client in the way of the server's era, and answer the call with its reply."""
    if state().get("era") != "modern":
        replies[key := f"ask-{request['id']}"] = queue.Queue()
        send(id=key, **question)
        reply = replies[key].get()
        reply = reply.get("result") or {"error": reply["error"]}
    elif (reply := request["params"].get("inputResponses", {}).get("q")) is None:
        answer(request, {"resultType": "input_required", "inputRequests": {"q": question}})
        return
    log({"method": "told", "reply": reply})
    answer(request, {"content": [], "structuredContent": reply})


def call_tool(request):
    name, arguments = request["params"]["name"], request["params"].get("arguments", {})
    if "set_state" in arguments:
        set_state(arguments["set_state"])
    if arguments.get("announce"):
        announce()
    for n, seconds in enumerate(arguments.get("progress", ())):
        time.sleep(seconds)
        token = request["params"]["_meta"]["progressToken"]
        send(method="notifications/progress", params={"progressToken": token, "progress": n})
    if (done := int(request["params"].get("requestState", 0))) < arguments.get("rounds", 0):
        answer(request, {"resultType": "input_required", "requestState": str(done + 1)})
        return
    if "sleep" in arguments:
        time.sleep(arguments["sleep"])
    while "wait_for" in arguments and not os.path.exists(arguments["wait_for"]):
        time.sleep(0.01)
    if "stderr" in arguments:
        print(arguments["stderr"], file=sys.stderr, flush=True)
    if arguments.get("resumable"):
        sink.get()(b"", b"id: 1\r\nretry: 300\r\n")
    if "exit" in arguments:
        os._exit(arguments["exit"])
    if "ask" in arguments:
        ask(request, arguments["ask"])
    elif "line" in arguments:
        line = state()["odd_line"] if arguments["line"] == "ODD" else arguments["line"]
        write(line.replace("ID", str(request["id"])))
    elif "error" in arguments:
        send(id=request["id"], error=arguments["error"])
    elif "reply" in arguments:
        answer(request, arguments["reply"])
    else:
        echo = json.dumps({"tool": name, "arguments": arguments})
        text = "x" * arguments["size"] if "size" in arguments else echo
        answer(request, {"content": [{"type": "text", "text": text}]})


def handle(request):
    now, method = state(), request.get("method")
    modern = now.get("era") == "modern"
    capabilities = {"tools": {"listChanged": True}} | now.get("capabilities", {})
    said = {"instructions": now["instructions"]} if "instructions" in now else {}
    if method is None and request.get("id") in replies:
        replies[request["id"]].put(request)
    elif method == "server/discover" and now.get("exit_on_discover"):
        os._exit(1)
    elif method == "server/discover" and modern:
        answer(request, {"supportedVersions": [MODERN], "capabilities": capabilities} | said)
    elif method == "initialize" and not modern:
        info = {"name": "raw", "version": "1"}
        version = request["params"]["protocolVersion"]
        answer(
            request,
            {"protocolVersion": version, "capabilities": capabilities, "serverInfo": info} | said,
        )
    elif method == "subscriptions/listen":
        subscriptions.append(meta := {"io.modelcontextprotocol/subscriptionId": request["id"]})
        params = {"notifications": {"toolsListChanged": True}, "_meta": meta}
        send(method="notifications/subscriptions/acknowledged", params=params)
    elif method == "tools/list":
        list_tools(request)
    elif method == "tools/call" and TRANSPORT == "http":
        call_tool(request)
    elif method == "tools/call":
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(call_tool, request), daemon=True).start()
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})


def serve_http():
    """`refuse` in the state is a list of answers, each for `times` requests of a `method`."""
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    streams = []

    class Handler(BaseHTTPRequestHandler):
        def begin(self, status, headers=()):
            self.send_response(status)
            for name, value in dict(headers).items():
                self.send_header(name, value)
            self.end_headers()

        def event(self, data, fields=b""):
            self.wfile.write(fields)
            self.wfile.write(b"".join(b"data: %s\r\n\r\n" % line for line in data.split(b"\n")))

        def is_refused(self, method):
            with writing:
                for each in (refusals := state().get("refuse", [])):
                    if each.get("method", method) == method and each.setdefault("times", -1):
                        each["times"] -= 1
                        set_state({"refuse": refusals})
                        self.begin(each["status"], each.get("headers", {}))
                        self.wfile.write(each.get("body", "").encode())
                        return True
            return False

        def do_GET(self):
            log({"method": "GET"})
            if self.is_refused("GET"):
                return
            self.begin(200 if TRANSPORT == "sse" else 405, {"Content-Type": "text/event-stream"})
            if TRANSPORT == "sse":
                streams.append(self.event)
                self.wfile.write(b"event: endpoint\ndata: /post/%d\n\n" % (len(streams) - 1))
                self.rfile.read(1)

        def do_POST(self):
            log(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if self.is_refused(request.get("method")):
                return
            if TRANSPORT == "sse" and not self.path.startswith("/post/"):
                self.begin(405)
                return
            if TRANSPORT == "sse" or not {"id", "method"} <= request.keys():
                self.begin(202)
                sink.set(streams[int(self.path[6:])] if TRANSPORT == "sse" else lambda _: None)
            elif state().get("as_json"):
                self.begin(200, {"Content-Type": "application/json"})
                sink.set(self.wfile.write)
            else:
                self.begin(200, {"Content-Type": "text/event-stream"})
                sink.set(self.event)
            handle(request)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None
    log({"method": "started", "pid": os.getpid()})
    print(server.server_port, flush=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()


def main():
    stubborn = state().get("stubborn")
    if stubborn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.fork() == 0:
            log({"method": "started", "pid": os.getpid()})
            time.sleep(300)
            os._exit(0)
    log({"method": "started", "pid": os.getpid()})
    if state().get("logs_surroundings"):
        log({"method": "surroundings", "folder": os.getcwd(), "variables": dict(os.environ)})
    while state().get("hang"):
        time.sleep(0.01)
    for line in sys.stdin:
        log(request := json.loads(line))
        handle(request)
    if stubborn:
        time.sleep(300)


first_state = read_state()
main() if TRANSPORT == "stdio" else serve_http()
