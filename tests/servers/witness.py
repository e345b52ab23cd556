"""The fault run's server: `python witness.py NAME ERA SEED LOG`. The judge works from its log.

`read` is always hinted read-only, `write` and `wipe` never are, and `flip` changes by itself, half
of the time unannounced. A listing's version is the time of its last change. Each answer names the
last version announced before it, which the host must then know. With the era `http` it serves
the modern one on the listening socket that is its stdin, and announces nothing.

A call's `note` is JSON, and may ask for a `delay`, a `size` or that it `fails`. In the modern era
it may ask for several `rounds`, and that the server `dies` after the first and stays down so long.
"""

import json
import os
import random
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

name, era, seed, log_path = sys.argv[1:]
log_file = os.open(log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
lock = threading.RLock()
is_http, era = era == "http", era.replace("http", "modern")
listeners = [] if era == "modern" else [{}]
hinted, version, announced = ["read", "flip"], time.monotonic(), 0
entry_number = int(os.environ["ENTRY"]) if "ENTRY" in os.environ else None
down_until = Path(log_path).with_name(f"{name}.down")


def log(event, **facts):
    entry = {"event": event, "server": name, "at": time.monotonic(), **facts}
    entry["pid"] = name if is_http else os.getpid()  # No client can tell that it has restarted.
    os.write(log_file, json.dumps(entry).encode() + b"\n")


def send(**message):
    if is_http:
        threading.current_thread().reply = json.dumps({"jsonrpc": "2.0", **message}).encode()
        return
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(request, **result):
    modern = {"resultType": "complete", "ttlMs": 60_000, "cacheScope": "private"}
    send(id=request["id"], result=result | (modern if era == "modern" else {}))


def keep_flipping():
    global hinted, version, announced
    chance = random.Random(seed)
    while True:
        time.sleep(chance.uniform(0.1, 1.5))
        with lock:
            hinted, version = ["read"] if "flip" in hinted else ["read", "flip"], time.monotonic()
            log("flip")
            if chance.random() < 0.5 and listeners:
                send(method="notifications/tools/list_changed", params=listeners[-1])
                announced = version


def begin_call(request, params):
    """The state has the round's number and the time of the last, after which it was asked for."""
    call = json.loads(params["arguments"]["note"]) | {"tier": params["arguments"]["tier"]}
    call |= {"round": 1, "receipt": os.urandom(6).hex(), "entry": entry_number}
    call |= json.loads(params.get("requestState", "{}"))
    # What another process of this server has announced says nothing of this one.
    announced_at, by = call["seen"] or (0, None)
    call["seen"] = announced_at if by == os.getpid() else 0
    is_last = era == "legacy" or call["round"] == call.get("rounds", 1)
    ends = ("failed" if call.get("fails") else "ok") if is_last else None
    log("call" if call["round"] == 1 else "round", tool=params["name"], ends=ends, **call)
    if not is_last:
        state = json.dumps({"round": call["round"] + 1, "asked_at": time.monotonic()})
        send(id=request["id"], result={"resultType": "input_required", "requestState": state})
        threading.current_thread().dies = call.get("dies")
    elif not is_http and (delay := call.get("delay")):
        timer = threading.Timer(delay, finish_call, (request, call))
        timer.daemon = True
        timer.start()
    else:
        threading.current_thread().delay = call.get("delay", 0)
        finish_call(request, call)


def finish_call(request, call):
    with lock:
        value = {"receipt": call["receipt"], "announced": [announced, os.getpid()]}
        value["padding"] = "x" * call.get("size", 0)
        answer(request, content=[], structuredContent=value, isError=call.get("fails", False))


def die_if_asked():
    if seconds := getattr(threading.current_thread(), "dies", None):
        down_until.write_text(str(time.monotonic() + seconds))
        os._exit(1)


def handle(request):
    params, about = (
        request.get("params", {}),
        {"capabilities": {"tools": {"listChanged": not is_http}}},
    )
    match request.get("method"), era:
        case "server/discover", "modern":
            answer(request, supportedVersions=["2026-07-28"], **about)
        case "initialize", "legacy":
            info = {"name": name, "version": "1"}
            answer(request, protocolVersion=params["protocolVersion"], serverInfo=info, **about)
        case "subscriptions/listen", "modern":
            listeners.append({"_meta": {"io.modelcontextprotocol/subscriptionId": request["id"]}})
            granted = listeners[-1] | {"notifications": {"toolsListChanged": True}}
            send(method="notifications/subscriptions/acknowledged", params=granted)
        case "tools/list", _:
            log("listing", version=version, hinted=hinted)
            tools = [
                {"name": t, "inputSchema": {}, "annotations": {"readOnlyHint": t in hinted}}
                for t in ("read", "flip", "write", "wipe")
            ]
            answer(request, tools=tools)
        case "tools/call", _:
            begin_call(request, params)
        case _ if "id" in request:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})


class Post(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with lock:
            handle(request)
        time.sleep(getattr(threading.current_thread(), "delay", 0))
        reply = getattr(threading.current_thread(), "reply", b"")
        self.send_response(200 if reply else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)
        die_if_asked()

    def log_message(self, *_):
        pass


if not is_http and down_until.exists() and time.monotonic() < float(down_until.read_text() or 0):
    sys.exit("It is down for a moment.")
threading.Thread(target=keep_flipping, daemon=True).start()
if is_http:
    server = ThreadingHTTPServer(None, Post, bind_and_activate=False)
    server.socket, server.handle_error = socket.socket(fileno=0), lambda *_: None
    server.serve_forever()
for line in sys.stdin:
    with lock:
        handle(json.loads(line))
    die_if_asked()
os._exit(0)
