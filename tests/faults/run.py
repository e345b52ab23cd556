"""Runs the cells and the faults against one host, in this process, and logs all that happens."""

import asyncio
import gc
import json
import logging
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from hermes_host import Host
from hermes_host.policy import gate
from hermes_host.policy.budget import Cost
from tests.faults.callers import Caller
from tests.faults.chaos import Chaos
from tests.faults.history import CELLS_BETWEEN_COPIES, HistoryCopies
from tests.faults.other_host import enter_the_project
from tests.faults.workspace_files import WorkspaceFiles
from tests.support import is_gone, until

MEMORY_SAMPLES = 40


async def run(folder, seed, sessions, cells):
    """Nothing is kept in memory, which is the host's too."""
    with (folder / "run.jsonl").open("ab", buffering=0) as file:

        def log(event, **facts):
            file.write(json.dumps({"event": event, **facts}).encode() + b"\n")

        logging.getLogger().addHandler(_Complaints(log))
        enter_the_project(folder)
        files = WorkspaceFiles(folder, log)
        files.make_folders()
        history = HistoryCopies(folder, log)
        chaos = Chaos(folder, seed, sessions, log, history)
        await _warm_up(chaos.config_path)
        descriptors = await _once_settled(may_be_left=1)

        started = time.monotonic()
        async with Host(chaos.config_path) as host:
            callers = [Caller(host, index, seed, log, folder) for index in range(sessions)]
            await _four_at_a_time(callers)
            history.make_one()
            await _under_faults(host, callers, chaos, cells - 2 * sessions, history, log)
            await chaos.calm()
            await _four_at_a_time(callers, must_succeed=True)
        del callers, host
        files.take_all("s*")
        history.make_one()
        await _warm_up(chaos.config_path)  # The next host sweeps what a killed one has left.
        chaos.close()
        log("end", seconds=time.monotonic() - started)
        for descriptor, target in (await _once_settled()).items():
            if descriptor not in descriptors:
                log("leftover", what=f"the descriptor {descriptor}, {target}")
        for what in _leftovers(folder):
            log("leftover", what=what)


def break_the_gate_once():
    """The first call to `wipe` that the gate refuses is let through."""
    decide = gate.decide

    def lenient(config, tool, *rest, **more):
        decision = decide(config, tool, *rest, **more)
        if decision.refusal is None or tool.id.tool != "wipe":
            return decision
        calls.append(tool)
        if len(calls) == 2:  # A call that may write is decided again once it is in the history.
            gate.decide = decide
        return gate.Decision(None, cost=Cost(is_mcp=True, may_write=True))

    calls = []
    gate.decide = lenient


async def _warm_up(config_path):
    """ZeroMQ opens descriptors for the whole process at its first small and large messages."""
    async with Host(config_path) as host:
        host.tool(lambda: "x" * 200_000, name="large", read_only=True)
        await (await host.session()).execute("from hermes_tools import large\nlarge();")


async def _four_at_a_time(callers, **marks):
    turns = asyncio.Semaphore(4)

    async def cell(caller):
        async with turns:
            await caller.plain_cell(**marks)

    await asyncio.gather(*map(cell, callers))


async def _under_faults(host, callers, chaos, cells, history, log):
    numbers = iter(range(1, cells + 1))

    async def work(caller):
        for number in numbers:
            await caller.any_cell()
            chaos.after_a_cell(host)
            if number % CELLS_BETWEEN_COPIES == 0:
                history.make_one()
            if number % max(cells // MEMORY_SAMPLES, 1) == 0:
                gc.collect()
                size = psutil.Process().memory_info().rss
                log("memory", progress=number / cells, bytes=size, blocks=sys.getallocatedblocks())
                print(f"{number} of {cells} cells", end="\r", file=sys.stderr)

    await asyncio.gather(*map(work, callers))


async def _once_settled(may_be_left=0):
    """The open descriptors, once ZeroMQ's own thread has closed what it was told to."""
    with suppress(AssertionError):
        await until(lambda: len(_others()) <= may_be_left, seconds=10)
    gc.collect()
    await asyncio.sleep(1)
    found = {}
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            found[name] = os.readlink(f"/proc/self/fd/{name}")
    return found


def _others():
    """The run has a process-id namespace of its own, so even an orphan is found."""
    return [pid for pid in psutil.pids() if pid not in (1, os.getpid()) and not is_gone(pid)]


def _leftovers(folder):
    for pid in _others():
        yield f"the process {Path(f'/proc/{pid}/cmdline').read_text()!r}"
    for thread in threading.enumerate():
        if thread.name.startswith("hermes"):
            yield f"the thread {thread.name}"
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        yield f"the task {task!r}"
    drafts = [path for path in (folder / "state").rglob("*") if path.name.startswith((".", "tmp"))]
    drafts = [path for path in drafts if path.name != ".gitignore"]  # That of OUT, which stays.
    for path in [*(folder / "tmp").glob("*/*"), *folder.glob("work/project/files/*/*"), *drafts]:
        yield f"the file {path.relative_to(folder)}"


class _Complaints(logging.Handler):
    """The host logs its own faults, and asyncio those of tasks and callbacks."""

    def __init__(self, log):
        super().__init__(logging.ERROR)
        self._log = log

    def emit(self, record):
        self._log("complaint", text=self.format(record))
