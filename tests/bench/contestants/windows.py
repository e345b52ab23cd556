"""What a client's window costs with five real servers: behind `serve`, and started directly."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from harness import REAL_SERVER, ZONE
from starts import GREETING, PIPES, ask, run_cell, serve_command

SECONDS = 10
NODE = Path(sys.prefix, "servers/node_modules/.bin")
SERVERS = {
    "time": REAL_SERVER,
    "git": {"command": sys.executable, "args": ["-P", "-m", "mcp_server_git"]},
    "files": {"command": str(NODE / "mcp-server-filesystem"), "args": [os.getcwd()]},
    "memory": {"command": str(NODE / "mcp-server-memory"), "args": []},
    "thinking": {"command": str(NODE / "mcp-server-sequential-thinking"), "args": []},
}
CONFIG = {"mcp_servers": SERVERS, "code_execution": {"expose_mcp_tools": True}}
CELL = f"from hermes_tools import tools\nprint(tools.time.get_current_time(**{ZONE}))"

_unreported = {}


def compare(figure):
    """One pair of windows gives all three figures, and each of them is reported once."""
    if figure not in _unreported:
        with tempfile.TemporaryDirectory() as folder:
            ours = window([serve_command(CONFIG, folder)], CELL)
        direct = window([[each["command"], *each["args"]] for each in SERVERS.values()])
        _unreported.update({key: {"host": [ours[key]], "direct": [direct[key]]} for key in ours})
    return _unreported.pop(figure)


def window(commands, cell=None):
    """Start the commands and list their tools, as a client does. Then wait, and measure."""
    with ExitStack() as stack:
        started = time.monotonic()
        processes = [
            stack.enter_context(subprocess.Popen(command, **PIPES, stderr=subprocess.DEVNULL))
            for command in commands
        ]
        for process in processes:
            ask(process, id=1, method="initialize", params=GREETING)
            ask(process, method="notifications/initialized")
            assert ask(process, id=2, method="tools/list")["tools"]
        time.sleep(max(started + SECONDS - time.monotonic(), 0))
        idle, cpu = cost(processes)
        if cell is not None:
            run_cell(processes[0], cell)
            time.sleep(SECONDS / 2)  # A spare kernel would have started by now.
        return {"idle": idle, "cpu": cpu, "used": cost(processes)[0]}


def cost(processes):
    """The PSS in MB and the CPU time in ms of these processes, with all their descendants."""
    parents = [psutil.Process(process.pid) for process in processes]
    family = [*parents, *(child for each in parents for child in each.children(recursive=True))]
    memory = sum(process.memory_full_info().pss for process in family) / 1e6
    return memory, sum(sum(process.cpu_times()[:4]) for process in family) * 1000
