"""A small process that outlives a killed host just long enough to end its children."""

import os
import subprocess
import sys
from contextlib import suppress

from hermes_host.processes import family


class Reaper:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._leaders: set[int] = set()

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
            for leader in self._leaders:
                self._tell(leader)

    def watch(self, leader: int) -> None:
        self._leaders.add(leader)
        self._tell(leader)

    def forget(self, leader: int) -> None:
        self._leaders.discard(leader)
        self._tell(-leader)

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def _tell(self, number: int) -> None:
        if self._process is not None and self._process.stdin is not None:
            with suppress(OSError):
                self._process.stdin.write(b"%+d\n" % number)
