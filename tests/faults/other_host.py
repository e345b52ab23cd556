"""A second host on the same config and state, which is killed while it runs cells."""

import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.faults.evidence import OTHER_HOSTS_SESSIONS
from tests.faults.workspace_files import WorkspaceFiles
from tests.support import is_gone, until

ROOT = Path(__file__).parents[2]


class OtherHost:
    def __init__(self, folder, seed, log, history):
        self._folder, self._seed, self._log, self._history = folder, seed, log, history
        self._lives = 0
        self._life = None

    def live_and_die(self, chance):
        if self._life is not None and not self._life.done():
            return False
        self._lives += 1
        self._life = asyncio.create_task(self._live(chance.randint(4, 20), chance.random() / 10))
        return True

    async def ended(self):
        if self._life is not None:
            await self._life

    async def _live(self, cells, more_seconds):
        arguments = [self._folder, str(self._seed), str(self._lives * 1000)]
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", __name__, *arguments, stdout=subprocess.PIPE, cwd=ROOT
        )
        for _ in range(cells):
            await process.stdout.readline()
        await asyncio.sleep(more_seconds)
        family = [each.pid for each in psutil.Process(process.pid).children(recursive=True)]
        process.kill()
        await process.wait()
        for session in OTHER_HOSTS_SESSIONS:
            WorkspaceFiles(self._folder, self._log).take_all(f"{session}.*")
        self._history.make_one()
        with suppress(AssertionError):
            await until(lambda: all(map(is_gone, family)), seconds=20)
        self._log("death", at=time.monotonic())
        for pid in family:
            if not is_gone(pid):
                self._log("leftover", what=f"the process {pid} of a host that was killed")


def enter_the_project(folder):
    """It is the workspace, which cells cannot write, and no administrator's settings count."""
    from hermes_host.config.following.readers import claude_settings

    claude_settings.MANAGED = folder / "managed"
    os.chdir(folder / "work/project")


async def main(folder, seed, first_number):
    from hermes_host import ConfigError, Host
    from tests.faults.callers import Caller

    file = os.open(folder / "run.jsonl", os.O_WRONLY | os.O_APPEND)

    def log(event, **facts):
        os.write(file, json.dumps({"event": event, **facts}).encode() + b"\n")

    async def work(caller):
        while True:
            await caller.any_cell()
            print(flush=True)

    def new_host():
        with suppress(ConfigError):  # It is torn just now.
            return Host(folder / "config.json")
        return None

    enter_the_project(folder)
    async with await until(new_host) as host:
        callers = [
            Caller(host, int(name[1:]), f"{seed} {first_number}", log, folder, first_number)
            for name in OTHER_HOSTS_SESSIONS
        ]
        await asyncio.gather(*map(work, callers))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
