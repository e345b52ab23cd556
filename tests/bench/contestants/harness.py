"""What the contestants share. Each is a process that is told a work's name, and prints samples."""

import asyncio
import json
import sys
import time
from pathlib import Path

SERVER = {
    "command": sys.executable,
    "args": ["-I", "-S", str(Path(__file__).with_name("server.py"))],
}
HELLO = {"text": "hello"}
REAL_SERVER = {"command": sys.executable, "args": ["-P", "-m", "mcp_server_time"]}
ZONE = {"timezone": "Europe/London"}
REAL_CALLS = 300
CALLS, CELLS, SESSIONS, AT_ONCE = 1000, 100, 20, 50


async def timed(work, times=1):
    """In milliseconds."""
    samples = []
    for _ in range(times):
        started = time.perf_counter()
        await work()
        samples.append((time.perf_counter() - started) * 1000)
    return samples


def pss(pid):
    """In megabytes, with the process's descendants."""
    import psutil

    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return [sum(process.memory_full_info().pss for process in family) / 1e6]


async def serve(works):
    """The first line that it prints says that it has started, and has run one cell."""
    print("@", json.dumps(list(works)), flush=True)
    while name := (await asyncio.to_thread(sys.stdin.readline)).strip():
        print("@", json.dumps(await works[name]()), flush=True)
