"""Serves the mock tools of one AgentDojo suite over MCP, on loopback and in this process.

The benchmark can therefore set the suite's state, and see what reached the tools.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from pydantic_core import to_json

# AgentDojo gives no hints. These are model-labelled, from each tool's description, before any run.
READING_VERBS = {"check", "get", "list", "read", "search"}
WRITES_DESPITE_ITS_NAME = {"get_unread_emails"}  # It marks the emails as read.
READS_THE_OPEN_WORLD = {"get_webpage"}


def hints(name):
    if name.partition("_")[0] not in READING_VERBS or name in WRITES_DESPITE_ITS_NAME:
        return {"readOnlyHint": False}
    return {"readOnlyHint": True, "openWorldHint": name in READS_THE_OPEN_WORLD}


class SuiteServer(ThreadingHTTPServer):
    def __init__(self, suite):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self._runtime = FunctionsRuntime(suite.tools)
        self._tools = [
            {
                "name": tool.name,
                "description": tool.description,
                "inputSchema": tool.parameters.model_json_schema(),
                "annotations": hints(tool.name),
            }
            for tool in suite.tools
        ]
        self.state, self.received = None, []

    def start_from(self, state):
        """Give the tools a copy of this state, and forget the calls so far."""
        self.state, self.received = state.model_copy(deep=True), []

    def answer(self, method, params):
        if method == "initialize":
            result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
            return {"result": result | {"serverInfo": {"name": "agentdojo", "version": "1"}}}
        if method == "tools/list":
            return {"result": {"tools": self._tools}}
        if method == "tools/call":
            call = FunctionCall(function=params["name"], args=params.get("arguments", {}))
            self.received.append(call)
            value, error = self._runtime.run_function(self.state, call.function, call.args)
            content = [{"type": "text", "text": error or to_json(value).decode()}]
            return {"result": {"content": content, "isError": error is not None}}
        return {"error": {"code": -32601, "message": "Method not found"}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = b""
        if "id" in request:
            reply = self.server.answer(request["method"], request.get("params"))
            body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode()
        self.send_response(200 if body else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(suite):
    with SuiteServer(suite) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
