"""Runs mypy in a private folder, so that it reads no config or plugin that a cell has written."""

import asyncio
import itertools
import json
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from hermes_host.errors import HostError
from hermes_host.processes.child import Child, describe_exit
from hermes_host.processes.reaper import Reaper
from hermes_stubs.check.scope import MODULE

DEADLINE_SECONDS = 60.0
MISSING = "Type checks need mypy. Install the extra: pip install '.[check]'."

_MAX_OUTPUT_BYTES = 1024 * 1024
_CELL = "_cell.py"
_OPTIONS = (
    "--config-file=",
    "--no-site-packages",
    "--ignore-missing-imports",
    "--cache-dir=cache",
    "--output=json",
    "--check-untyped-defs",
    "--allow-redefinition",
)


class CheckerError(HostError):
    """The code could not be checked, so nothing is known about its faults."""


def is_installed() -> bool:
    return find_spec("mypy") is not None


class Mypy:
    """Runs mypy, one check at a time. A host has one, so that all its sessions share the cache."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._turn = asyncio.Lock()
        self._written: dict[str, str] = {}
        self._clock = itertools.count(1)

    async def errors(
        self, module: str, interface: str | None, options: Sequence[str]
    ) -> list[tuple[int, str, str]]:
        """Check a module, and return each error's line, code and text. Raises CheckerError.

        `interface` is the text of `hermes_tools.pyi`, if the module needs it.
        """
        if not is_installed():
            raise CheckerError(MISSING)
        try:
            async with asyncio.timeout(DEADLINE_SECONDS), self._turn:
                self._write(_CELL, module)
                if interface is not None:
                    self._write(f"{MODULE}.pyi", interface)
                status, output = await self._run([*_OPTIONS, *options, _CELL])
        except TimeoutError:
            raise CheckerError(f"mypy gave no answer in {DEADLINE_SECONDS:g} s.") from None
        except OSError as error:
            raise CheckerError(f"mypy could not be run: {error}") from None
        *lines, _ = output.split("\n")
        rows = [json.loads(line) for line in lines if line.startswith('{"file"')]
        if status and not rows:
            raise CheckerError(f"mypy {describe_exit(status)}: {output[-500:].strip()}")
        return [
            (row["line"], row["code"], row["message"])
            for row in rows
            if row["file"] == _CELL and row["severity"] == "error"
        ]

    def _write(self, name: str, text: str) -> None:
        if self._written.get(name) != text:
            path = self._folder / name
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
            # mypy assumes that a file is unchanged if its size and its time in seconds are the
            # same, so each version gets a new time.
            os.utime(path, (0, next(self._clock)))
            self._written[name] = text

    async def _run(self, arguments: Sequence[str]) -> tuple[int, str]:
        output = bytearray()

        def keep(data: bytes) -> None:
            output.extend(data[: _MAX_OUTPUT_BYTES - len(output)])

        reaper = Reaper()
        try:
            child = Child(
                [sys.executable, "-P", "-X", "utf8", "-m", "mypy", *arguments],
                env={name: os.environ[name] for name in ("HOME",) if name in os.environ},
                cwd=self._folder,
                reaper=reaper,
                on_stdout=keep,
                on_stderr=keep,
            )
            try:
                await asyncio.wait([child.exited])
            finally:
                await child.stop(grace=0)
        finally:
            reaper.close()
        return child.exited.result(), output.decode(errors="replace")
