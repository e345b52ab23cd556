"""A rig with a home folder of its own, and the backends to run it under."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from hermes_host.sandbox.backends import bubblewrap, landlock
from hermes_kernel import confine
from tests.support import Rig

# A number is the Landlock ABI to force. These are the first ABI, and the last before each right.
BACKENDS = ["bubblewrap", "landlock"]
OLDER = ["bubblewrap-0", "landlock-1", "landlock-5", "landlock-8"]
UNMOUNTED = "landlock-unmounted"
"""Landlock where the system forbids user namespaces."""
EACH_MEANS = [*BACKENDS, UNMOUNTED]
EVERY = [*EACH_MEANS, *(pytest.param(name, marks=pytest.mark.slow) for name in OLDER)]


def under_each(backends):
    """Repeat a test under these backends. `make test` runs only the first, and the rest are slow.

    The tests of the main promises do not use this, so that `make test` runs them under each means.
    """
    first, *others = backends
    names = [getattr(other, "values", [other])[0] for other in others]
    repeats = [pytest.param(name, marks=pytest.mark.slow) for name in names]
    return pytest.mark.parametrize("backend", [first, *repeats])


# For cells: whether the operating system lets a statement through.
WORKS = """
import ctypes, os, signal, socket, subprocess, sys
from pathlib import Path

def works(statement):
    try:
        exec(statement, globals())
    except (AssertionError, OSError, subprocess.CalledProcessError):
        return False
    return True

def connect(address, family=socket.AF_UNIX):
    with socket.socket(family) as client:
        client.connect(address)
"""


def git(folder, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", "-C", folder, *identity, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def save_as_an_editor(path, text):
    """Twice by rename, so that the last file may well have the inode that the first had."""
    for _ in range(2):
        write(path.with_name("saving"), text).replace(path)


def contents(folder):
    """Each path in a project, but for `.hermes`, with its mode and its bytes."""
    paths = (path for path in folder.rglob("*") if ".hermes" not in path.relative_to(folder).parts)
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


class Stage(Rig):
    def __init__(self, folder, monkeypatch):
        super().__init__(folder)
        self.monkeypatch = monkeypatch
        self.stack = ExitStack()
        self.home = folder / "home"
        self.home.mkdir()
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(folder / "jupyter"))
        monkeypatch.delenv("VIRTUAL_ENV", raising=False)

    def use(self, name, **sandbox):
        backend, _, abi = name.partition("-")
        if name == UNMOUNTED:
            self.monkeypatch.setattr(landlock, "can_mount", lambda: False)
            abi = ""
        elif backend == "landlock" and confine.landlock_abi() and not landlock.can_mount():
            pytest.skip("this system forbids user namespaces")
        program = bubblewrap.find_program([])
        if backend == "bubblewrap" and (program is None or bubblewrap.problem_with(program)):
            pytest.skip("bubblewrap does not work here")
        if backend == "landlock" and confine.landlock_abi() < int(abi or 1):
            pytest.skip(f"this system has no Landlock ABI {abi or 1}")
        if abi:
            self.monkeypatch.setattr(landlock, "abi_version", lambda: int(abi))
        self.configure(sandbox={"backend": backend, **sandbox})

    def name_no_workspace(self):
        """As when a client starts the host in a project."""
        del self.settings["workspace"]
        self.save()
        self.monkeypatch.chdir(self.workspace)

    def short_folder(self):
        """For sockets, whose paths have a limit."""
        folder = Path(tempfile.mkdtemp(dir="/tmp"))
        self.stack.callback(shutil.rmtree, folder)
        return folder

    def listen(self, address, family=socket.AF_UNIX):
        listener = self.stack.enter_context(socket.socket(family))
        listener.bind(os.fspath(address) if family == socket.AF_UNIX else address)
        listener.listen()
        return listener.getsockname()

    async def working(self, probes):
        """The names of the statements that succeed in a cell."""
        code = f"{WORKS}\n[name for name, statement in {probes!r}.items() if works(statement)]"
        return set(await self.value(code))

    async def refusal(self):
        result = await self.run("1")
        assert result.error_kind == "not_started", result
        return result.error

    async def close(self):
        with self.stack:
            await super().close()
