"""From a process's start to its first answers: `serve`, and a client of the SDK's."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import HELLO, SERVER

SDK = f"""
import asyncio
from mcp import Client, StdioServerParameters
async def main():
    async with Client(StdioServerParameters(**{SERVER}), validate_tool_results=False) as client:
        print((await client.call_tool("echo", {HELLO})).content[0].text, flush=True)
asyncio.run(main())
"""
GREETING = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}
CELL = f"from hermes_tools import tools\nprint(tools.s.echo(**{HELLO}))"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def sdk():
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", SDK], **PIPES) as process:
        assert process.stdout.readline() == "hello\n"
        return [(time.perf_counter() - started) * 1000]


def ask(process, **message):
    """Send one JSON-RPC message, and return its result if it is a request."""
    print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
    if "id" in message:
        return next(each for each in map(json.loads, process.stdout) if "id" in each)["result"]
    return None


def run_cell(process, code):
    call = {"name": "execute_code", "arguments": {"code": code}}
    result = ask(process, id="cell", method="tools/call", params=call)["structuredContent"]
    assert result["status"] == "success", result
    return result["output"]


def serve_command(config, folder):
    (path := Path(folder, "config.yaml")).write_text(json.dumps(config))
    return [sys.executable, "-P", "-m", "hermes_host", "serve", "--config", path]


def serve(config, *, runs_a_cell):
    with tempfile.TemporaryDirectory() as folder:
        command = serve_command(config, folder)
        started = time.perf_counter()
        with subprocess.Popen(command, **PIPES) as process:
            ask(process, id=1, method="initialize", params=GREETING)
            if runs_a_cell:
                ask(process, method="notifications/initialized")
                assert run_cell(process, CELL) == "hello\n"
            taken = (time.perf_counter() - started) * 1000
            process.communicate()
    return [taken]
