"""A small process that outlives a killed host just long enough to end its children."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hermes_host.processes import family


class Reaper:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._watched: dict[str, str] = {}

    def prepare(self) -> None:
        """Call before starting a child, so that `watch` follows the start with no delay."""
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
                self._tell(line)

    def watch(self, leader: int) -> None:
        self._watched[str(leader)] = line = f"+{leader}"
        self._tell(line)

    def run_last(self, key: str, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """Have a command run if the host is killed, for what no signal reaches. `key` is a word."""
        self.prepare()
        self._watched[key] = line = f"+{key} {json.dumps([[*argv], {**env}])}"
        self._tell(line)

    def forget(self, key: int | str) -> None:
        self._watched.pop(str(key), None)
        self._tell(f"-{key}")

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def _tell(self, line: str) -> None:
        if self._process is not None and self._process.stdin is not None:
            rest = f"{line}\n".encode()
            with suppress(OSError):
                while rest:
                    rest = rest[self._process.stdin.write(rest) :]
