"""The faults. Each is real: a signal, a file that is rewritten, a disk with no block left."""

import asyncio
import itertools
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from tests.faults.followed_client import FOLLOWED, FollowedClient
from tests.faults.other_host import OtherHost
from tests.faults.remembered_store import RememberedStore
from tests.faults.workspace_files import TIERS, folder_of

WITNESS = str(Path(__file__).parents[1] / "servers" / "witness.py")
OURS = {"a": "legacy", "b": "modern", "c": "legacy", "d": "http"}
SERVERS = OURS | FOLLOWED
WRITE_FILE = "host/write_file"
MAX_AGE = 1.0
IDLE_SECONDS = 3.0
CELLS_A_FAULT = 7
# Dealt like cards, so that even a short run has every kind.
DECK = [
    *["rewrite the config"] * 8,
    *["kill a kernel", "pause a kernel", "kill a server", "pause a server"] * 2,
    *["freeze a kernel", "tear the config", "fill the state folder", "fill the workspace"],
    *["edit the client's rules"] * 4,
    *["edit the client's servers", "forget answers"] * 2,
    *["tear a client's file", "empty a client's file", "remove a client's file"],
    "damage the answers",
    "kill a host",
]
# Each of its lives costs the start of a host, its servers and its kernels.
HOSTS_DEATH_EVERY = 4


class Chaos:
    def __init__(self, folder, seed, sessions, log, history):
        self.config_path = folder / "config.json"
        self._folder, self._seed, self._sessions, self._log = folder, seed, sessions, log
        self._chance = random.Random(f"{seed} chaos")
        self._deck = []
        self._cells = 0
        self._repairs = {}
        self._frozen = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._http_server = None
        self._start_the_http_server()
        self._other_host = OtherHost(folder, seed, log, history)
        self._hosts_cards = itertools.count()
        self._policy = self._calm_policy()
        self._write_config(self._policy)
        self._client = FollowedClient(folder, self._command, log, self._later)
        self._store = RememberedStore(folder, log)

    def after_a_cell(self, host):
        self._cells += 1
        self._start_the_http_server()
        if self._cells % CELLS_A_FAULT == 0:
            self._deck = self._deck or self._chance.sample(DECK, len(DECK))
            fault = self._deck.pop()
            # Seeded by itself, so that later choices do not depend on which processes were alive.
            chance = random.Random(self._chance.random())
            others = {
                "edit the client's rules": self._client.edit_rules,
                "edit the client's servers": self._client.edit_servers,
                "tear a client's file": self._client.tear,
                "empty a client's file": self._client.empty,
                "remove a client's file": self._client.remove,
                "forget answers": partial(self._store.forget, host),
                "damage the answers": self._store.damage,
                "fill the state folder": partial(self._fill, "state"),
                "fill the workspace": partial(self._fill, "work"),
            }
            cause = others.get(fault) or getattr(self, "_" + fault.replace(" ", "_"))
            if cause(chance) is not False:
                self._log("fault", name=fault)

    def close(self):
        self._http_server.kill()
        self._http_server.wait()
        self._listener.close()

    def _start_the_http_server(self):
        if self._http_server is None or self._http_server.poll() is not None:
            self._http_server = subprocess.Popen(self._command("d"), stdin=self._listener)

    def _command(self, name):
        log = str(self._folder / "servers.jsonl")
        return [
            sys.executable,
            "-I",
            "-S",
            WITNESS,
            name,
            SERVERS[name],
            f"{self._seed}{name}",
            log,
        ]

    def _kill_a_host(self, chance):
        is_due = next(self._hosts_cards) % HOSTS_DEATH_EVERY == 0
        return is_due and self._other_host.live_and_die(chance)

    async def calm(self):
        await self._other_host.ended()
        await self._store.ended()
        self._start_the_http_server()
        for timer, repair in list(self._repairs.values()):
            timer.cancel()
            repair()
        for process in self._frozen:
            _signal(process, signal.SIGCONT)
        self._write_config(self._calm_policy())
        self._client.calm()

    def _calm_policy(self):
        return {
            "untrusted": [],
            "hidden": [],
            "deny": [],
            "allow": [WRITE_FILE, *(f"{s}/write" for s in SERVERS)],
            "otherwise": "deny",
            "most_tier": 9,
            "denied_tier": None,
            "asks_from_tier": 10,
            "budget": 10,
            "read_only": False,
            "checkpoint": "on_stop",
            "kernels": self._sessions,
            "entry": 0,
        }

    def _rewrite_the_config(self, chance):
        def some(items, odds):
            return [item for item in items if chance.random() < odds]

        self._policy = {
            "untrusted": some(SERVERS, 0.15),
            "hidden": some(SERVERS, 0.05),
            "deny": some([f"{s}/{t}" for s in SERVERS for t in ("read", "flip", "write")], 0.1),
            "allow": some([WRITE_FILE, *(f"{s}/write" for s in [*OURS, "e"])], 0.7),
            "otherwise": chance.choice(["ask", "deny"]),
            "most_tier": chance.choice([6, 8, 9]),
            "denied_tier": chance.choice([None, *range(1, 10)]),
            "asks_from_tier": chance.choice([0, 3, 5, 10, 10]),
            "budget": chance.choice([3, 6, 10, 10]),
            "read_only": chance.random() < 0.1,
            "checkpoint": chance.choice(["on_stop"] * 5 + ["every_cell"] * 4 + ["off"]),
            "kernels": max(self._sessions - chance.choice([0, 0, 0, 0, 1, 2]), 1),
            "entry": self._policy["entry"] + (chance.random() < 0.05),
        }
        self._write_config(self._policy)

    def _tear_the_config(self, chance):
        self._write_config(None)
        self._later("config", chance.uniform(0.05, 0.4), lambda: self._write_config(self._policy))

    def _write_config(self, policy):
        """Another host may see it from `at`, and sees nothing else from `done`."""
        text, at = json.dumps(self._config(policy or self._policy)), time.monotonic()
        self.config_path.write_text(text if policy else text[: len(text) // 2])
        self._log("config", at=at, done=time.monotonic(), policy=policy)

    def _config(self, policy):
        servers = {
            name: {
                "trust": "untrusted" if name in policy["untrusted"] else "full",
                "timeout": 2,
            }
            | (
                {
                    "url": "http://{}:{}/mcp".format(*self._listener.getsockname()),
                    "transport": "http",
                }
                if era == "http"
                else {"command": sys.executable, "args": self._command(name)[1:]}
                | {"env": {"ENTRY": str(policy["entry"])} if name == "c" else {}}
            )
            for name, era in OURS.items()
        }
        servers |= {s: {"trust": "untrusted"} for s in FOLLOWED if s in policy["untrusted"]}

        def rule(tool, test):
            return {"tool": tool, "when": {"tier": test}}

        def rules(least, most):
            found = [
                rule(t, {"min": least, "max": most}) for t in policy["allow"] if t != WRITE_FILE
            ]
            folders = [
                self._folder / "work/project" / folder_of(n) for n in TIERS[least : most + 1]
            ]
            if folders and WRITE_FILE in policy["allow"]:
                tests = [{"under": str(folder)} for folder in folders]
                found.append({"tool": WRITE_FILE, "when": {"path": tests}})
            return found

        grants = {
            "otherwise": policy["otherwise"],
            "allow": rules(0, policy["most_tier"]),
            "ask": rules(policy["asks_from_tier"], 10),
            "deny": [*policy["deny"], rule("*/read", policy["denied_tier"] or -1)],
        }
        settings = {
            "expose_mcp_tools": [name for name in SERVERS if name not in policy["hidden"]],
            "grants": grants,
            "read_only": policy["read_only"],
            "max_tool_calls": policy["budget"],
            "checkpoint": policy["checkpoint"],
            "max_session_kernels": policy["kernels"],
            "catalog_max_age": MAX_AGE,
            "kernel_idle_timeout": IDLE_SECONDS,
            "timeout": 20,
            "state_dir": str(self._folder / "state"),
            "history": {"max_size": "8MB", "arguments": "full"},
            "artifacts": {"max_size": "1MB", "quota": "4MB"},
        }
        return {"follow": ["claude-code"], "mcp_servers": servers, "code_execution": settings}

    def _kill_a_kernel(self, chance):
        return _signal(_one_of("hermes_kernel", chance), signal.SIGKILL)

    def _kill_a_server(self, chance):
        return _signal(_one_of(WITNESS, chance), signal.SIGKILL)

    def _pause_a_kernel(self, chance):
        return self._pause(_one_of("hermes_kernel", chance), chance.uniform(0.1, 5))

    def _pause_a_server(self, chance):
        return self._pause(_one_of(WITNESS, chance), min(chance.expovariate(2), 3))

    def _freeze_a_kernel(self, chance):
        """For good: the host has to give up on it."""
        process = _one_of("hermes_kernel", chance)
        self._frozen = [each for each in (*self._frozen, process) if each and each.is_running()]
        return _signal(process, signal.SIGSTOP)

    def _pause(self, process, seconds):
        self._later(process, seconds, lambda: _signal(process, signal.SIGCONT))
        return _signal(process, signal.SIGSTOP)

    def _fill(self, disk, chance):
        filler = self._folder / disk / "filler"
        with suppress(OSError), filler.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(1024 * 1024))
        self._later(filler, chance.uniform(0.5, 3), filler.unlink)
        return os.statvfs(filler).f_bavail == 0

    def _later(self, key, seconds, repair):
        def run():
            del self._repairs[key]
            repair()

        if key in self._repairs:
            self._repairs[key][0].cancel()
        self._repairs[key] = asyncio.get_running_loop().call_later(seconds, run), run


def _one_of(word, chance):
    """A Python process that this host has started. A sandbox's wrapper has the same arguments."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            words = process.cmdline()
            if word in words and Path(words[0]).name.startswith("python"):
                found.append(process)
    return chance.choice(found) if found else None


def _signal(process, number):
    try:
        return process is not None and process.send_signal(number) is None
    except psutil.NoSuchProcess:
        return False
