"""A small process that outlives a killed host just long enough to end its children."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hermes_host.processes import family


class Reaper:
    """Starts the reaper process, and tells it what to end. `family.reap_after` is its code."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._watched: dict[str, str] = {}

    def prepare(self) -> None:
        """Start the reaper if it is not running.

        Call this before starting a child, so that `watch` can follow with no delay.
        """
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = subprocess.Popen(
                [sys.executable, "-P", family.__file__, str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                env={name: os.environ[name] for name in ("HOME",) if name in os.environ},
                start_new_session=True,
            )
            for line in self._watched.values():
                self._send(line)

    def watch(self, leader: int) -> None:
        """Have this process and its descendants ended if the host is killed."""
        self._watched[str(leader)] = line = f"+{leader}"
        self._send(line)

    def run_last(self, key: str, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """Have a command run if the host is killed, to end something that no signal reaches.

        `key` is a single word, by which `forget` withdraws the command.
        """
        self.prepare()
        self._watched[key] = line = f"+{key} {json.dumps([[*argv], {**env}])}"
        self._send(line)

    def forget(self, key: int | str) -> None:
        """Withdraw a process or a command."""
        self._watched.pop(str(key), None)
        self._send(f"-{key}")

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def _send(self, line: str) -> None:
        if self._process is not None and self._process.stdin is not None:
            rest = f"{line}\n".encode()
            with suppress(OSError):
                while rest:
                    rest = rest[self._process.stdin.write(rest) :]
