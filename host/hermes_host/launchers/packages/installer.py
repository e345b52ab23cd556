"""Has uv unpack wheels into a folder.

uv runs outside the sandbox, so that the index's credentials stay there. It is therefore given the
host's interpreter, whichever one the packages are for, and may build nothing.
"""

import asyncio
import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from hermes_host.errors import LaunchError
from hermes_host.launchers.base import LaunchContext
from hermes_host.launchers.packages import index
from hermes_host.launchers.packages.requirements import Versions, versions
from hermes_host.launchers.python.facts import Facts, hosts_facts
from hermes_host.processes.child import Child
from hermes_host.processes.reaper import Reaper
from hermes_host.sandbox.process import run_to_the_end

_SECONDS = 900
_PIN = re.compile(r"^([\w.-]+)==(\S+)", re.MULTILINE)
_SHEBANG = re.compile(rb"#!(/bin/sh\n'''exec'[^\n]*\n' '''|[^\n]*python[^\n]*)\n")


class Installer:
    """Each method raises LaunchError."""

    def __init__(
        self, context: LaunchContext, facts: Facts, index_url: str | None, reaper: Reaper
    ) -> None:
        self._context = context
        self._facts = facts
        self._index_url = index_url
        self._reaper = reaper

    async def resolve(
        self,
        wanted: Iterable[str],
        constraints: Iterable[str] = (),
        preferred: Versions | None = None,
    ) -> Versions:
        """A version of each package that is needed, the preferred one wherever that will do."""
        with tempfile.TemporaryDirectory(dir=self._context.runtime_base) as folder:
            asked, limits, pins = (Path(folder, name) for name in ("asked", "kernel", "pins"))
            asked.write_text("\n".join(wanted))
            limits.write_text("\n".join(constraints))
            pins.write_text("\n".join(_pins(preferred or {})))
            options = ["--constraints", str(limits), "--output-file", str(pins)]
            await self._uv("compile", [*options, "--no-header", "--no-annotate", str(asked)])
            return versions(dict(_PIN.findall(pins.read_text())))

    async def install(self, packages: Versions, folder: Path) -> None:
        if packages:
            await self._uv("install", ["--no-deps", "--target", str(folder), *_pins(packages)])
        await asyncio.to_thread(_mend_scripts, folder)

    async def _uv(self, verb: str, words: Sequence[str]) -> None:
        facts, ours = self._facts, hosts_facts()
        theirs, hosts = ("".join(map(str, one.release)) for one in (facts, ours))
        if facts.abi != ours.abi.replace(hosts, theirs, 1):
            raise LaunchError(
                f"Packages cannot be added to this kind of Python ({facts.abi}). "
                "Install them, with ipykernel, msgpack and dill, in its own environment."
            )
        command = [find_uv_bin(), "pip", verb, "--quiet", "--color", "never"]
        command += ["--only-binary", ":all:", "--no-python-downloads"]
        command += ["--python", sys.executable, "--python-version", facts.version]
        command += ["--no-index"] if self._index_url is None and index.forbids_an_index() else []
        environment = index.uv_environment(self._context, self._index_url)
        self._context.redactor.learn_variables(environment)
        # Not in the workspace, where uv would read a `uv.toml` of a cell's.
        start = partial(
            Child, [*command, *words], env=environment, cwd=Path("/"), reaper=self._reaper
        )
        if (outcome := await run_to_the_end(start, _SECONDS)).problem:
            raise LaunchError(
                self._context.redactor.text(f"The install failed: uv {outcome.problem}")
                + "\nOnly wheels are installed, in versions that the kernel itself can run with."
            )


def _pins(packages: Versions) -> list[str]:
    return [f"{name}=={version}" for name, version in packages.items()]


def _mend_scripts(folder: Path) -> None:
    for script in folder.glob("bin/*"):
        _run_on_the_cells_python(script)


def _run_on_the_cells_python(script: Path) -> None:
    if script.is_symlink() or not script.is_file():
        return
    with script.open("rb") as file:
        if (shebang := _SHEBANG.match(file.read(4096))) is None:
            return
    body = script.read_bytes()[shebang.end() :]
    script.unlink()  # It may be a hard link into uv's cache.
    script.write_bytes(b"#!/usr/bin/env python3\n" + body)
    script.chmod(0o755)
